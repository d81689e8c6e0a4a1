"""A small GPT whose attention, norm and loss are index notation. No backward pass is written.

It learns the text of Python's own help, on batches of varying length. So does the same model in plain
PyTorch, and the two losses are printed side by side. Then it writes some text, with a key-value cache.
On a GPU the model is larger and computes in bfloat16, and torch.compile compiles each block of the plain one.
"""

import argparse
import gc
import random
import statistics
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

import tensor_comprehensions as tc

OPS = tc.define("""
# Causal attention whose scores are softly capped at 30 and fall with distance, at a rate for each head.
# The N queries are the last of the M positions, so this serves for training and for decoding.
def attention<T>(T(B,N,H,D) Q, T(B,M,H,D) K, T(B,M,H,D) V) -> (O) {
    Product(b,h,i,j) +=! Q(b,i,h,d) * K(b,j,h,d)
    Score(b,h,i,j) = distance >= 0 ? capped - rate * distance : -INFINITY
        where distance = M - N + i - j,
              rate = T(exp2(-8.0 * (h + 1) / H)),
              capped = 30 * tanh(Product(b,h,i,j) / (30 * sqrt(D))),
              exists Product(b,h,i,j)
    Weight = softmax(Score)
    O(b,i,h,d) +=! Weight(b,h,i,j) * V(b,j,h,d)
}

# Under autocast, T is bfloat16 and X stays float.
def norm<T>(float(B,N,C) X, T(C) Gain) -> (T O) {
    Power(b,n) +=! square(X(b,n,c)) / C
    O(b,n,c) = X(b,n,c) * rsqrt(Power(b,n) + 1e-6) * Gain(c)
}

# The output layer and its mean cross-entropy.
def loss<T>(T(B,N,C) X, T(V,C) Weight, int64(B,N) Next) -> (float Loss) {
    Logit(b,n,v) +=! X(b,n,c) * Weight(v,c)
    Total = log_sum_exp(Logit)
    Loss +=! (Total(b,n) - Logit(b,n,Next(b,n))) / (B * N)
}
""")


class Plain:
    """The same three in PyTorch, for comparison only."""

    @staticmethod
    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        (_, n, heads, d), m = q.shape, k.shape[1]
        rate = torch.exp2(-8.0 * torch.arange(1, heads + 1, device=q.device) / heads)[:, None, None]
        distance = torch.arange(m - n, m, device=q.device)[:, None] - torch.arange(m, device=q.device)
        capped = 30 * torch.tanh(torch.einsum("bihd,bjhd->bhij", q, k) / (30 * d**0.5))
        score = torch.where(distance >= 0, capped - rate * distance, -torch.inf)
        return torch.einsum("bhij,bjhd->bihd", score.softmax(-1), v)

    @staticmethod
    def norm(x: Tensor, gain: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain

    @staticmethod
    def loss(x: Tensor, weight: Tensor, following: Tensor) -> Tensor:
        return nn.functional.cross_entropy((x @ weight.T).flatten(0, 1), following.flatten())


class Block(nn.Module):
    def __init__(self, ops: Any, width: int, heads: int) -> None:
        super().__init__()
        self.ops, self.head_shape = ops, (3, heads, width // heads)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, cache: dict | None) -> Tensor:
        q, k, v = self.qkv(self.ops.norm(x, self.gain1)).unflatten(2, self.head_shape).unbind(2)
        if cache is not None:
            if self in cache:
                k, v = torch.cat([cache[self][0], k], 1), torch.cat([cache[self][1], v], 1)
            cache[self] = k, v
        x = x + self.mix(self.ops.attention(q, k, v).flatten(2))
        return x + self.mlp(self.ops.norm(x, self.gain2))


class GPT(nn.Module):
    """Its tokens are bytes. The attention knows distances, so positions need no embedding."""

    def __init__(self, ops: Any, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.ops = ops
        self.embed, self.head = nn.Embedding(256, width), nn.Linear(width, 256, bias=False)
        self.blocks = nn.ModuleList(Block(ops, width, heads) for _ in range(layers))
        self.gain = nn.Parameter(torch.ones(width))

    def features(self, tokens: Tensor, cache: dict | None = None) -> Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, cache)
        return x

    def logits(self, x: Tensor) -> Tensor:
        return self.head(self.ops.norm(x, self.gain))

    def loss(self, x: Tensor, following: Tensor) -> Tensor:
        return self.ops.loss(self.ops.norm(x, self.gain), self.head.weight, following)

    def forward(self, tokens: Tensor, following: Tensor) -> Tensor:
        return self.loss(self.features(tokens), following)


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """By torch.compile, with one graph for all lengths. The blocks share theirs."""
    graph = torch.compile(function, fullgraph=True)

    def call(*inputs: Any) -> Tensor:
        for batch in filter(torch.is_tensor, inputs):
            torch._dynamo.maybe_mark_dynamic(batch, 1)
        return graph(*inputs)

    return call


ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SHAPE = (6, 768, 12) if ON_GPU else (2, 128, 4)  # Layers, width and heads.
LENGTHS = range(512, 1025) if ON_GPU else range(32, 97)
LEARNING_RATE = 6e-4 if ON_GPU else 3e-3
BATCH = 16
TEXT = torch.tensor(list(" ".join("".join(topics.values()).split()).encode()))


def train(name: str, ops: Any, lengths: list[int]) -> tuple[GPT, list[float]]:
    """Takes a step for each length. Every call starts from the same weights and sees the same batches."""
    if ON_GPU:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    bytes_before = torch.cuda.memory_allocated()
    torch.manual_seed(0)
    model = GPT(ops, *SHAPE).to(DEVICE)
    if ON_GPU and ops is Plain:
        for block in model.blocks:
            block.forward = compiled(block.forward)
        model.loss = compiled(model.loss)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    text, losses, seconds = TEXT.to(DEVICE), [], []
    for step, length in enumerate(lengths):
        starts = torch.randint(len(text) - length, (BATCH, 1), device=DEVICE)
        places = starts + torch.arange(length, device=DEVICE)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1 - step / len(lengths))
        began = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = model(text[places], text[places + 1])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # This waits for the GPU.
        seconds.append(time.perf_counter() - began)

    speed = statistics.median(BATCH * length / took for length, took in zip(lengths, seconds, strict=True))
    report = f"{name}: {speed:,.0f} tokens/s in the median step, {sum(seconds):.1f} s with compiling"
    if ON_GPU:
        report += f", peak memory {(torch.cuda.max_memory_allocated() - bytes_before) / 2**30:.2f} GiB"
    print(report, flush=True)
    return model, losses


@torch.no_grad()
def write(model: GPT, prompt: bytes, count: int, temperature: float = 0.6) -> bytes:
    """After the prompt, the model sees one new token at a time. The cache holds the earlier ones."""
    text, tokens, cache = bytearray(prompt), torch.tensor([list(prompt)], device=DEVICE), {}
    with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        for _ in range(count):
            logits = model.logits(model.features(tokens, cache))[:, -1]
            tokens = torch.multinomial((logits.float() / temperature).softmax(-1), 1)
            text.append(tokens.item())
    return bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS, help="each batch has one of these")
    parser.add_argument("--write", type=int, default=200, help="how many tokens to decode")
    flags = parser.parse_args()

    lengths = random.Random(0).choices(flags.lengths, k=flags.steps)
    print(f"{flags.steps} steps on {DEVICE}, with {len(set(lengths))} different lengths")
    model, losses = train("index notation", OPS, lengths)
    _, plain_losses = train("torch.compile" if ON_GPU else "plain PyTorch", Plain, lengths)
    for step in [*range(0, flags.steps - 1, 30), flags.steps - 1]:
        print(f"step {step:3}: loss {losses[step]:.4f}, in plain PyTorch {plain_losses[step]:.4f}")

    began = time.perf_counter()
    text = write(model, b"The value of ", flags.write)
    print(f"wrote {flags.write} tokens in {time.perf_counter() - began:.1f} s, with compiling:")
    print(text.decode(errors="replace"))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""A training step of four models in bfloat16, through `tc.backend` and through Inductor. Needs a GPU.

Each model is compiled by each back end in a process of its own, with empty caches. All compile side by side,
and are then timed one after another. A time is the median wall time of a forward and a backward pass.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

MODELS = ("gpt2", "llama", "vit", "resnet")
BACKENDS = ("tc", "inductor")


def make(name: str) -> tuple[torch.nn.Module, Callable[[Any], torch.Tensor]]:
    """The model, and its loss as a function of the model."""
    if name in ("vit", "resnet"):
        import timm

        model = timm.create_model("vit_base_patch16_224" if name == "vit" else "resnet18")
        images = torch.randn(64 if name == "vit" else 256, 3, 224, 224, dtype=torch.bfloat16)
        labels = torch.randint(1000, (len(images),))
        if name == "resnet":  # The layout in which cuDNN is fastest.
            model, images = (one.to(memory_format=torch.channels_last) for one in (model, images))
        return model.bfloat16(), lambda f: torch.nn.functional.cross_entropy(f(images).float(), labels)

    import transformers

    if name == "gpt2":
        config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
        model = transformers.GPT2LMHeadModel(config)
        model.loss_type = "ForCausalLM"
    else:
        sizes = {
            "hidden_size": 2048,
            "intermediate_size": 5632,
            "num_attention_heads": 32,
            "num_key_value_heads": 4,
        }
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes)
        )
    ids = torch.randint(model.config.vocab_size, (8, 1024))
    return model.bfloat16(), lambda f: f(ids, labels=ids).loss


def work(name: str, backend: str, profiles: str | None) -> None:
    """Prints a line once it has compiled, and the result once it has been told to measure."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, loss_of = make(name)
    compiled = torch.compile(model, backend=backend)

    def step() -> tuple[float, torch.Tensor]:
        model.zero_grad()
        torch.cuda.synchronize()
        start, loss = time.perf_counter(), loss_of(compiled)
        loss.backward()
        torch.cuda.synchronize()
        return time.perf_counter() - start, loss

    compile_s, loss = step()
    length = torch.stack([weight.grad.float().norm() for weight in model.parameters()]).norm()
    result = {
        "compile_s": round(compile_s, 1),
        "loss": round(loss.item(), 4),
        "gradient": round(length.item(), 4),
    }
    torch.cuda.empty_cache()
    print("ready", flush=True)
    sys.stdin.readline()
    torch.cuda.reset_peak_memory_stats()
    result["ms"] = round(1e3 * statistics.median(step()[0] for _ in range(41)), 2)
    result["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
    if profiles:
        with torch.profiler.profile() as profile:
            step()
        profile.export_chrome_trace(os.path.join(profiles, f"{name}_{backend}.json"))
    print(json.dumps(result), flush=True)
    sys.stdin.read()  # A process that ends keeps the host and the GPU busy, so all end together.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--profiles", metavar="FOLDER", help="where to save a trace of each step")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.work:
        return work(flags.models[0], flags.work, flags.profiles)

    with tempfile.TemporaryDirectory() as caches:
        workers = {}
        for name in flags.models:
            for backend in BACKENDS:
                folders = dict.fromkeys(
                    ["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"],
                    f"{caches}/{name}{backend}",
                )
                command = [
                    sys.executable,
                    __file__,
                    name,
                    "--work",
                    backend,
                    *["--profiles", flags.profiles] * bool(flags.profiles),
                ]
                workers[name, backend] = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | folders,
                )
        ready = {
            key: worker for key, worker in workers.items() if "ready\n" in iter(worker.stdout.readline, "")
        }
        results = {}
        for key, worker in ready.items():
            print(file=worker.stdin, flush=True)
            if line := next((line for line in worker.stdout if line.startswith("{")), None):
                results[key] = json.loads(line)
                print(*key, line, end="", flush=True)
        for worker in workers.values():
            worker.communicate()
    pairs = [[results.get((name, backend)) for backend in BACKENDS] for name in flags.models]
    if not all(map(all, pairs)):
        sys.exit("some model has failed")
    for title, figure in (("a step", "ms"), ("compiling", "compile_s")):
        ratios = [theirs[figure] / ours[figure] for ours, theirs in pairs]
        mean = statistics.geometric_mean(ratios)
        print(f"{title}: {mean:.2f} times as fast as with Inductor, at worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()

"""Operators in terms of simpler ones, where PyTorch's own decomposition would hide their structure.

Values of 16 bits are held in `float` between statements, so nothing here needs to widen them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .table import decomposition


def _affine(x: Tensor, like: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Any = None) -> Tensor:
    if weight is not None:
        x = x * (weight if shape is None else weight.view(shape))
    if bias is not None:
        x = x + (bias if shape is None else bias.view(shape))
    return x.to(like.dtype)


def _standardised(x: Tensor, dimensions: Sequence[int], eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, list(dimensions), correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + eps)


def _per_channel(x: Tensor) -> list[int]:
    return [-1] + [1] * (x.dim() - 2)


@decomposition("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _affine(torch.matmul(x, weight.t()), x, None, bias)


@decomposition("addmm.default", "baddbmm.default", "addmv.default")
def add_product(addend: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if not left.is_floating_point():
        alpha, beta = int(alpha), int(beta)
    product = torch.matmul(left, right)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else torch.add(product, addend, alpha=beta)


@decomposition("gru_cell")
def gru_cell(
    x: Tensor, state: Tensor, x_weight: Tensor, own_weight: Tensor, x_bias: Any = None, own_bias: Any = None
) -> Tensor:
    given, own = linear(x, x_weight, x_bias).chunk(3, 1), linear(state, own_weight, own_bias).chunk(3, 1)
    new = (given[2] + own[2] * (given[0] + own[0]).sigmoid()).tanh()
    return (state - new) * (given[1] + own[1]).sigmoid() + new


@decomposition("lstm_cell")
def lstm_cell(
    x: Tensor, states: Any, x_weight: Tensor, own_weight: Tensor, x_bias: Any = None, own_bias: Any = None
) -> tuple[Tensor, Tensor]:
    gates = linear(x, x_weight, x_bias) + linear(states[0], own_weight, own_bias)
    taken, kept, new, shown = gates.chunk(4, 1)
    cell = kept.sigmoid() * states[1] + taken.sigmoid() * new.tanh()
    return shown.sigmoid() * cell.tanh(), cell


@decomposition("layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return _affine(_standardised(x, range(-len(shape), 0), eps), x, weight, bias)


@decomposition("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Tensor:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    power = x.square().mean(list(range(-len(shape), 0)), keepdim=True)
    return _affine(x * torch.rsqrt(power + eps), x, weight, None)


@decomposition("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    grouped = x.unflatten(1, (groups, -1))
    return _affine(
        _standardised(grouped, range(2, grouped.dim()), eps).flatten(1, 2),
        x,
        weight,
        bias,
        _per_channel(x),
    )


@decomposition("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    means: Any,
    variances: Any,
    _uses_own: bool,
    _momentum: float,
    eps: float,
    *_: Any,
) -> Any:
    if means is not None or variances is not None:
        return NotImplemented
    return _affine(_standardised(x, range(2, x.dim()), eps), x, weight, bias, _per_channel(x))


@decomposition("batch_norm")
def batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    means: Any,
    variances: Any,
    is_training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    shape = _per_channel(x)
    if is_training:
        variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0, keepdim=True)
        count = x.numel() // x.shape[1]
        for running, current, share in ((means, mean, 1), (variances, variance, count / max(count - 1, 1))):
            if running is not None:
                news = current.detach().view(-1).to(running.dtype) * (momentum * share)
                running.copy_(running * (1 - momentum) + news)
    else:
        variance, mean = variances.view(shape), means.view(shape)
    scale = torch.rsqrt(variance + eps)
    # With statements for the scale and the shift, all gradients follow from two sums over the batch.
    scale = torch.alias_copy(scale if weight is None else scale * weight.view(shape))
    shift = torch.alias_copy(_affine((mean.detach() - mean) * scale, scale, None, bias, shape))
    return ((x - mean.detach()) * scale + shift).to(x.dtype)


@decomposition("adaptive_avg_pool2d", "adaptive_avg_pool3d")
def global_pool(x: Tensor, sizes: Sequence[int]) -> Any:
    return x.mean(list(range(-len(sizes), 0)), keepdim=True) if set(sizes) == {1} else NotImplemented


@decomposition("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    """A NaN takes the square, whose gradient keeps it."""
    distance = x - target
    size = distance.abs()
    losses = torch.where(size >= delta, delta * (size - 0.5 * delta), 0.5 * distance.square())
    return losses if reduction == 0 else losses.sum() if reduction == 2 else losses.mean()


@decomposition("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Any:
    return huber_loss(x, target, reduction, beta) / beta if beta else NotImplemented


@decomposition("cross_entropy_loss")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Any:
    """Picks from the scores themselves, so that no table of logarithms is made."""
    if target.dtype != torch.int64 or weight is not None or smoothing or x.dim() < 2:
        return NotImplemented
    counts = target != ignored
    top = x.amax(1, keepdim=True).detach()
    spread = (x - top).exp().sum(1).log()
    picked = x.gather(1, target.masked_fill(target == ignored, 0).unsqueeze(1))
    losses = torch.where(counts, spread - (picked - top).squeeze(1), 0)
    if reduction == 0:
        return losses
    return losses.sum() if reduction == 2 else (losses.sum() / counts.sum().float()).to(x.dtype)


@decomposition("broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sequence[int], kept: Sequence[int]) -> Tensor:
    return x.reshape([x.shape[kept.index(d)] if d in kept else 1 for d in range(len(shape))]).expand(shape)

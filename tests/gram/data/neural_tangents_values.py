"""Writes neural_tangents.npz: small images, and their Myrtle kernels according to Neural Tangents.

Neural Tangents (Novak et al., ICLR 2020; Apache 2.0; https://github.com/google/neural-tangents) needs an old
JAX, so run this in an environment of its own:

    pip install jax==0.4.23 jaxlib==0.4.23 'scipy<1.13' 'numpy<2' frozendict
    pip install --no-deps neural-tangents==0.6.5
"""

import sys
import types
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

STAGES = {"myrtle5": (2, 1, 1), "myrtle7": (2, 2, 2), "myrtle10": (3, 3, 3)}


def network(stax: Any, depths: tuple[int, ...], is_gaussian: bool) -> Any:
    # A ReLU halves the variance, and the library's arc-cosine layer keeps it.
    conv = stax.Conv(1, (3, 3), padding="SAME", W_std=1 if is_gaussian else 2**0.5)
    activation = stax.ExpNormalized(gamma=1) if is_gaussian else stax.Relu()
    layers = []
    for depth in depths:
        layers += [conv, activation] * depth + [stax.AvgPool((2, 2), strides=(2, 2))]
    return stax.serial(*layers[:-1], stax.GlobalAvgPool(), stax.Dense(1))[2]


def residual_network(stax: Any) -> Any:
    """`residual` in test_matrix.py."""
    same = partial(stax.Conv, 1, padding="SAME")
    branch = stax.serial(same((3, 3), W_std=2**0.5), stax.Relu(), same((3, 3)))
    return stax.serial(
        same((3, 3), (2, 2), W_std=1.5**0.5, b_std=0.25**0.5),
        stax.FanOut(2),
        stax.parallel(stax.Identity(), branch),
        stax.FanInSum(),
        same((4, 4), (3, 3), W_std=0.5**0.5, b_std=0.125**0.5),
        stax.GlobalAvgPool(),
        stax.Dense(1),
    )[2]


def main() -> None:
    # This part needs TensorFlow, and is not used here.
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")
    from neural_tangents import stax

    jax.config.update("jax_enable_x64", True)
    x, y = np.split(np.random.default_rng(0).standard_normal((5, 8, 12, 3)), [3])
    values = {"x": x, "y": y}
    for name, depths in STAGES.items():
        for suffix in ("", "_gaussian"):
            kernel = jax.jit(network(stax, depths, bool(suffix)), static_argnums=2)
            # Neural Tangents averages over the input's channels, and the library sums.
            values[name + suffix] = np.asarray(kernel(x, y, "nngp")) * x.shape[-1]
            values[name + suffix + "_ntk"] = np.asarray(kernel(x, y, ("nngp", "ntk"))) * x.shape[-1]
    scale = x.shape[-1] ** 0.5
    values["residual"] = np.asarray(residual_network(stax)(x * scale, y * scale, ("nngp", "ntk")))
    np.savez(Path(__file__).with_name("neural_tangents.npz"), **values)


if __name__ == "__main__":
    main()

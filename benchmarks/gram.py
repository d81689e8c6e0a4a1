"""Compares the rate of `gram` with that of `tcc bench`, on random 32x32x3 images and one GPU.

A pair counts once: what `gram` computes twice, on the diagonal and at the edge, counts against it.
The command is $TCC, else `tcc`.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tensor_comprehensions as tc
from tensor_comprehensions._gram.tiling import choose_side

CIFAR_IMAGES = 60_000


def pairs_of(images: int) -> int:
    return images * (images + 1) // 2


def bench_us_per_pair(network: str, side: int, pixels: int, device: str) -> float:
    shape = f"{side}x{pixels}x{pixels}x3"
    call = [f"library:{network}", f"--in=X={shape}", f"--in=Y={shape}", f"--device={device}"]
    report = subprocess.check_output([os.environ.get("TCC", "tcc"), "bench", "--json", *call])
    return float(json.loads(report)["us"]) / side**2


def gram_seconds(network: str, images: np.ndarray, side: int, device: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        tc.gram(network, images, out=Path(folder, "k.npy"), device=device, tile=side, progress=False)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="myrtle10")
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--pixels", type=int, default=32, help="the images' height and width")
    parser.add_argument("--sides", type=int, nargs="+", default=[16, 48, 128], help="shapes for tcc bench")
    parser.add_argument("--tile", type=int)
    parser.add_argument("--device", default="cuda:0")
    flags = parser.parse_args()

    benches = []
    for side in flags.sides:
        benches.append(bench_us_per_pair(flags.network, side, flags.pixels, flags.device))
        print(f"tcc bench, {side} x {side} images: {benches[-1]:.3f} us a pair")

    shape = (flags.images, flags.pixels, flags.pixels, 3)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    side = flags.tile or choose_side(flags.images, 4 * images[0].size, is_gpu=True)
    start_s = gram_seconds(flags.network, images[:side], side, flags.device)
    run_s = gram_seconds(flags.network, images, side, flags.device)
    us = run_s * 1e6 / pairs_of(flags.images)
    print(f"gram, starting the device and the first tile of {side} x {side}: {start_s:.2f} s")
    print(f"gram, all {flags.images} images into a file: {run_s:.2f} s, {us:.3f} us a pair")
    print(f"that is {min(benches) / us:.1%} of the best rate of tcc bench")
    print(f"at that rate {CIFAR_IMAGES} images take {us * pairs_of(CIFAR_IMAGES) / 3.6e9:.2f} hours")


if __name__ == "__main__":
    main()

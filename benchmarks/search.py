"""Compares the genetic search with random search at an equal number of candidates."""

import argparse
import json
import statistics
import subprocess
import tempfile
from typing import Any

from harness import TCC

POPULATION = 32
WORKLOADS = {
    "grouped convolution": (
        "def f(float(N,G,C,H,W) X, float(G,F,C,R,S) K) -> (O) "
        "{ O(n,g,f,y,x) +=! X(n,g,c,y+r,x+s) * K(g,f,c,r,s) }",
        ["X=32x32x8x28x28", "K=32x8x8x3x3"],
    ),
    "min-plus product": (
        "def f(float(M,K) A, float(K,N) B) -> (O) { O(m,n) min=! A(m,k) + B(k,n) }",
        ["A=700x500", "B=500x900"],
    ),
    "batched product": (
        "def f(float(B,M,K) X, float(B,N,K) Y) -> (O) { O(b,m,n) +=! X(b,m,k) * Y(b,n,k) }",
        ["X=500x26x72", "Y=500x26x72"],
    ),
    "column variance": (
        "def f(float(M,N) X) -> (O) {\n S(n) +=! X(m,n) / M\n"
        " O(n) +=! (X(m,n) - S(n)) * (X(m,n) - S(n)) / M\n}",
        ["X=20000x300"],
    ),
}


def tune(source: str, inputs: list[str], *flags: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        words = [
            TCC,
            "tune",
            "-",
            *(f"--in={text}" for text in inputs),
            "--cache",
            f"{folder}/cache",
            "--json",
            *flags,
        ]
        done = subprocess.run(
            [str(word) for word in words], input=source, text=True, check=True, stdout=subprocess.PIPE
        )
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=5, help=f"of {POPULATION} candidates each")
    parser.add_argument(
        "--seeds", type=int, default=1, help="runs of each search, of which the median counts"
    )
    args = parser.parse_args()
    print(f"{'microseconds':22}{'default':>10}{'genetic':>10}{'random':>10}   candidates")
    for name, (source, inputs) in WORKLOADS.items():
        size = ("--generations", args.generations, "--pop-size", POPULATION)
        genetic, random = (
            [tune(source, inputs, *size, "--seed", seed, *kind) for seed in range(args.seeds)]
            for kind in ([], ["--random"])
        )
        columns = [(genetic + random, "default_us"), (genetic, "us"), (random, "us")]
        times = "".join(f"{statistics.median(run[field] for run in runs):10.2f}" for runs, field in columns)
        print(f"{name:22}{times}   {len(genetic[0]['trials'])}, {len(random[0]['trials'])}", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Draws docs/benchmarks.svg from the suite's table in docs/benchmarks.md."""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"


class Row(NamedTuple):
    group: str
    name: str
    untuned: float  # times faster than the peer
    tuned: float


def rows_of(page: Path) -> list[Row]:
    section = page.read_text().split("## The suite\n")[1].split("\n## ")[0]
    rows: list[Row] = []
    for line in section.splitlines():
        cells = [cell.strip(" `").replace(",", "") for cell in line.split("|")[1:-1]]
        if "`" in line and len(cells) == 8:
            group, name, _, _, _, untuned, _, tuned = cells
            rows.append(Row(group or rows[-1].group, name, float(untuned), float(tuned)))
    return rows


def main() -> None:
    rows = rows_of(PAGE)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 8.5), layout="constrained")
    for group in dict.fromkeys(row.group for row in rows):
        own = [row for row in rows if row.group == group]
        axes.barh([row.name for row in own], [row.untuned for row in own], label=f"{group}, untuned")
    axes.plot([row.tuned for row in rows], [row.name for row in rows], "k|", label="tuned for 10 s")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8, 16), ylim=(len(rows), -1))
    axes.set_xticks([1, 2, 4, 8, 16], ["1x", "2x", "4x", "8x", "16x"])
    axes.minorticks_off()
    axes.set_xlabel("speed against the fastest peer, on one H100")
    axes.legend()
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

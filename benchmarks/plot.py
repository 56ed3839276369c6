"""Draws docs/performance.svg from the library's table in docs/performance.md. Needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    section = (DOCS / "performance.md").read_text("utf-8").split("## The kernel library")[1]
    lines = [line for line in section.split("\n## ")[0].splitlines() if line.startswith("| `")]
    rows = [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]
    labels = [f"{name}, against {peer.rpartition(',')[0]}" for name, _, peer, _ in rows]
    ratios = [float(row[-1]) for row in rows]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "pyptx", "font.size": 9}
    figure, axes = plt.subplots(figsize=(8, 0.22 * len(rows) + 0.6), layout="constrained")
    bars = axes.barh(labels, ratios, color=["#2b7bba" if x >= 1 else "#c9772b" for x in ratios])
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed relative to the peer", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

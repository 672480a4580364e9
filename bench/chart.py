"""Formats the output of `subband-bench --results` as a Markdown table, or charts its headline cases."""

import argparse
import csv
import re
import sys
import textwrap
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

ResultRow = dict[str, str]

PANELS = {
    "One GPU, billions of samples a second": {
        "gpu/jpeg/aperio/lossy": "Aperio JPEG tiles",
        "gpu/jpeg/slices/lossless": "Lossless JPEG slices",
        "gpu/classic/tiles-0.5bits/lossy": "Lossy JPEG 2000 tiles",
        "gpu/ht/tiles/lossless": "Lossless HTJ2K tiles",
        "gpu/ht/frames/lossless": "Lossless HTJ2K frames",
    },
    "One CPU core, millions of samples a second": {
        "cpu/jpeg/aperio/lossy": "Aperio JPEG tiles",
        "cpu/classic/aperio/lossy": "Aperio JPEG 2000 tiles",
        "cpu/ht/tiles/lossless": "Lossless HTJ2K tiles",
    },
}
# The background is transparent, so these colors must be legible on both white and black.
TEXT_COLOR, SUBBAND_COLOR, BASELINE_COLOR = "#757c85", "#2f81f7", "#9aa2ab"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "text.color": TEXT_COLOR,
    # Write text as text instead of paths, and make the SVG output deterministic.
    "svg.fonttype": "none",
    "svg.hashsalt": "subband",
}


def read_results(path: Path) -> dict[str, ResultRow]:
    """Returns the results by case name. Each run appends to the file, so the last line for a name wins."""
    with path.open(newline="") as file:
        return {row["row"]: row for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)}


def format_number(text: str, digits: int = 3) -> str:
    """Rounds to `digits` significant digits, but never rounds the integer part further."""
    value = float(text)
    return f"{value:.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}".rstrip(".")


def format_table(rows: list[ResultRow]) -> str:
    lines = [["Case", "Unit", "subband", "Baseline", "Ratio"], ["---"] * 5]
    for row in rows:
        low, high = format_number(row["low"], 2), format_number(row["high"], 2)
        subband_rate = f"{format_number(row['subband'])} ({low}\N{EN DASH}{high})"
        baseline = (
            [f"{format_number(row['peer'])}, {row['peer_name']}", format_number(row["ratio"], 2)]
            if row["peer"]
            else ["", ""]
        )
        lines.append([f"`{row['row']}`", row["unit"], subband_rate, *baseline])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def draw_panel(axes: Axes, title: str, rows: dict[str, ResultRow]) -> None:
    max_value = max(float(row[column] or 0) for row in rows.values() for column in ("subband", "peer"))
    margin = 0.012 * max_value

    def draw_bar(y: float, value: str, color: str, text: str, text_color: str, weight: str) -> None:
        axes.barh(y, float(value), 0.36, color=color, clip_on=False)
        axes.text(float(value) + margin, y, text, va="center", color=text_color, weight=weight, size=9)

    for y, (label, row) in enumerate(rows.items()):
        axes.text(-2 * margin, y, label, ha="right", va="center")
        ratio = f" ({format_number(row['ratio'], 2)}\N{MULTIPLICATION SIGN})" if row["peer"] else ""
        draw_bar(
            y - 0.19,
            row["subband"],
            SUBBAND_COLOR,
            f"subband {format_number(row['subband'])}{ratio}",
            SUBBAND_COLOR,
            "bold",
        )
        if row["peer"]:
            draw_bar(
                y + 0.19,
                row["peer"],
                BASELINE_COLOR,
                f"{row['peer_name']} {format_number(row['peer'])}",
                TEXT_COLOR,
                "normal",
            )
    axes.text(0, -0.85, title, va="center", weight="bold")
    axes.set(xlim=(0, max_value), ylim=(len(rows) - 0.4, -1.3))
    axes.set_axis_off()


def draw_chart(panels: dict[str, dict[str, ResultRow]]) -> Figure:
    heights = [len(rows) + 0.9 for rows in panels.values()]
    height_inches = 0.42 * sum(heights) + 0.55
    chart = Figure(figsize=(8, height_inches))
    grid = chart.add_gridspec(
        len(panels), height_ratios=heights, left=0.22, right=0.78, top=1, bottom=0.55 / height_inches, hspace=0
    )
    for index, (title, rows) in enumerate(panels.items()):
        draw_panel(chart.add_subplot(grid[index]), title, rows)
    versions = max((row["versions"] for rows in panels.values() for row in rows.values()), key=len)
    chart.text(0.02, 0.45 / height_inches, textwrap.fill(f"Decoding in batches. {versions}", 125), va="top", size=8)
    return chart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", default="", help="print the cases whose names match this regular expression")
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file instead of printing the table")
    options = parser.parse_args()

    rows = read_results(options.results)
    if not options.chart:
        return print(format_table([row for name, row in rows.items() if re.search(options.only, name)]))
    panels = {
        title: panel_rows
        for title, labels in PANELS.items()
        if (panel_rows := {label: rows[name] for name, label in labels.items() if name in rows})
    }
    if not panels:
        return print("No chart was written: the results contain no headline case.", file=sys.stderr)
    with rc_context(STYLE):
        draw_chart(panels).savefig(options.chart, format="svg", transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main()

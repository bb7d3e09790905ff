"""Draw docs/performance.svg from the tables of docs/performance.md that have a column "JAX / satgrad"."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
COLUMN = "JAX / satgrad"


def tables():
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        rows = [[cell.strip(" `") for cell in row.split("|")] for row in re.findall(r"^\|(.*)\|$", section, re.M)]
        if rows and COLUMN in rows[0]:
            column = rows[0].index(COLUMN)
            yield section.partition("\n")[0], {row[0]: row[column] for row in rows[2:]}


def main():
    found = dict(tables())
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": COLUMN, "font.size": 9})
    heights = [len(ratios) for ratios in found.values()]
    figure, panels = plt.subplots(len(found), sharex=True, figsize=(7, 0.26 * sum(heights)), height_ratios=heights)
    for panel, (title, ratios) in zip(panels, found.items(), strict=True):
        values = [float(ratio) for ratio in ratios.values()]
        colours = ["#3b75af" if value >= 1 else "#c44e52" for value in values]
        panel.bar_label(
            panel.barh(list(ratios), [v - 1 for v in values], left=1, color=colours), ratios.values(), padding=3
        )
        panel.set(title=title, xscale="log", xlim=(0.3, 48))
        panel.invert_yaxis()
        panel.axvline(1, color="black", linewidth=0.8)
    panels[-1].set_xticks([0.5, 1, 2, 4, 8, 16, 32], ["0.5", "1", "2", "4", "8", "16", "32"])
    panels[-1].set_xlabel("JAX's time over satgrad's")
    panels[-1].minorticks_off()
    figure.tight_layout()
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
    return figure


if __name__ == "__main__":
    main()

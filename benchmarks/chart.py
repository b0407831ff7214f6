"""Draws every ratio to SCALib on the page of results, so that the two cannot disagree."""

import re
from collections.abc import Iterator

from matplotlib.ticker import LogLocator

from leakgauge.analysis import figures

RATIO = "times SCALib"


def tables_of(page: str) -> dict[str, str]:
    """Return the text of each table under a `##` heading, by that heading."""
    return {found[1]: found[0] for found in re.finditer(r"\n## (.*)\n\n(?:\|.*\n)+", page)}


def ratios(page: str) -> Iterator[tuple[str, str, float]]:
    """Yield the work, the case and the ratio. A case is what stands left of SCALib's own figure."""
    for title, text in tables_of(page).items():
        heads, _, *rows = (line.strip("| ").split(" | ") for line in text.splitlines()[3:])
        places = [at for at, head in enumerate(heads) if head == RATIO]
        for place in places if any(head.startswith("SCALib") for head in heads) else ():
            peer = next(at for at, head in enumerate(heads) if head.startswith("SCALib"))
            work = title.partition(", in ")[0] + f", {heads[place - 1]}" * (len(places) > 1)
            for row in rows:
                pairs = zip(heads[1:peer], row[1:peer], strict=True)
                yield work, ", ".join([row[0], *map(": ".join, pairs)]), float(row[place])


def chart(page: str) -> figures.Plot:
    found, y, ticks = list(ratios(page)), 0, {}
    plot, (panel,) = figures.new_plot(row_inches=0.24 * len(found) + 2)
    for at, (work, case, ratio) in enumerate(found):
        if not at or work != found[at - 1][0]:
            ticks[y + 0.4], y = work, y + 1.4
        bar = panel.barh(y, ratio - 1, left=1, color=figures.BLUE if ratio >= 1 else figures.ORANGE)
        panel.bar_label(bar, [f"{ratio:g}"], padding=3, fontsize=8)
        ticks[y], y = case, y + 1
    works = {work for work, _, _ in found}
    for label in panel.set_yticks(list(ticks), list(ticks.values()), fontsize=8):
        label.label1.set_fontweight("bold" if label.label1.get_text() in works else "normal")
    panel.axvline(1, color=figures.GREY, linewidth=1)
    panel.set(xscale="log", ylim=(y, -0.4), xlabel="times as fast as SCALib in memory")
    panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    each = [ratio for _, _, ratio in found]
    panel.set_xlim(min(1, *each) / 1.4, max(each) * 1.4)
    panel.tick_params(axis="y", length=0)
    panel.minorticks_off()
    panel.grid(False, axis="y")
    return plot

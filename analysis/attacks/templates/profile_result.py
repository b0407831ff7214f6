"""What a profile learnt, and how good that is."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....errors import Notice
from ....errors.wording import aligned, counted
from ... import figures
from ...figures import Plot
from ...results import Result, json_of
from ...thresholds import DEFAULT_ALPHA, snr_threshold
from .points import Screen
from .stored import ShareTemplates

# A template is informative if its PI lies this far above 0, as noise does once in 100 times.
LEAST_STANDARD_ERRORS = 2.33


@dataclass(frozen=True, eq=False)
class ProfileResult(Result):
    """What `profile` learnt. `attack` takes this result, or the file that `save` writes.

    `pi` is the perceived information of each part with its shares joined, in bits, on `n_held_out`
    traces. `rows` has each share's figures, as the command's JSON lists them. `templates` is the
    `ShareTemplates`, and `plot` draws each share's SNR.
    """

    title = "Templates"

    templates: ShareTemplates = field(repr=False)
    _screen: Screen = field(repr=False)
    n_held_out: int
    share_pi: np.ndarray = field(repr=False)
    part_pi: np.ndarray = field(repr=False)
    notices: tuple[Notice, ...] = field(default=(), repr=False)

    @property
    def pi(self) -> np.ndarray:
        """The bits that one trace tells of each part of the variable."""
        return self.part_pi[0]

    @property
    def informative(self) -> np.ndarray:
        """For each share, whether held-out traces show that its template tells anything."""
        return self.share_pi[0] > LEAST_STANDARD_ERRORS * self.share_pi[1] + 1e-9

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Each share's template, as the JSON's `shares` has it."""
        templates, positions = self.templates, self._screen.subject.axis.positions()
        return [
            {
                "share": label,
                "model": template.model,
                "samples": np.take(templates.samples, template.points.columns).tolist(),
                "strongest_sample": positions[int(self._screen.evidence[at].argmax())],
                "pi": float(self.share_pi[0, at]),
                "pi_error": float(self.share_pi[1, at]),
                "informative": bool(self.informative[at]),
            }
            for at, (label, template) in enumerate(zip(templates.labels, templates.shares))  # noqa: B905
        ]

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return (*self._screen.subject.warnings, *self.notices)

    def sentences(self) -> list[str]:
        templates, n_shares = self.templates, len(self.templates.by_part[0])
        what = templates.variable + f", in {n_shares} shares" * (n_shares > 1)
        low, high = (f"{bits:.2g}" for bits in (self.pi.min(), self.pi.max()))
        bits = low if low == high else f"{low} to {high}"
        caveat = ""
        if n_shares > 1 and self.informative.all() and self.pi.min() <= 0:
            caveat = " Each share does leak, so an attack may work even where this is not above 0."
        return [
            f"Learnt {counted(len(templates.shares), 'template')} of {what}, from "
            f"{templates.n_traces:,} traces.",
            f"On {self.n_held_out:,} held-out traces, a trace tells {bits} bits of "
            f"{'a part' if len(self.pi) > 1 else 'it'} (perceived information, ± "
            f"{self.part_pi[1].max():.2g}).{caveat}",
        ]

    def table(self) -> list[tuple[str, ...]]:
        """Return `rows` as text, under a row of heads."""
        return [("share", "model", "points", "best sample", "PI in bits")] + [
            (
                *(row["share"], row["model"], str(len(row["samples"]))),
                *(str(row["strongest_sample"]), f"{row['pi']:.3g} ± {row['pi_error']:.2g}"),
            )
            for row in self.rows
        ]

    def __str__(self) -> str:
        return "\n".join([*self.sentences(), "", *aligned(self.table())])

    def facts(self) -> dict[str, Any]:
        own = json_of(self, "n_held_out", "pi") | {"pi_error": self.part_pi[1].tolist()}
        return (
            json_of(self.templates, "variable", "order", "n_traces") | own | {"shares": self.rows}
        )

    def arrays(self) -> dict[str, Any]:
        """Return the templates, and each share's `snr` at the `samples`."""
        own = {"snr": self._screen.snr, "samples": self._screen.subject.axis.positions()}
        return self.templates.arrays() | own

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | self.templates.attributes()

    def plot(self) -> Plot:
        """Return a matplotlib figure of each share's SNR."""
        screen, count = self._screen, self.templates.n_traces - self.n_held_out
        tests, classes = screen.snr.size * screen.order, max(2, min(screen.n_classes, count - 1))
        threshold = snr_threshold(DEFAULT_ALPHA, tests, n_classes=classes, n_traces=count)
        plot, (panel,) = figures.new_plot(row_inches=figures.parts_inches(len(screen.snr)))
        figures.draw_parts(panel, screen.subject.axis, screen.snr, self.templates.labels, threshold)
        panel.set_xlabel(figures.sample_label(screen.subject.axis, screen.subject.scale))
        panel.set_ylabel("SNR" + " of the strongest power" * (screen.order > 1))
        return plot

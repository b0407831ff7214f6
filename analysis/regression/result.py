"""What a regression on bits found: their weights, the noise, and whose SNR it is."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import counted
from .. import figures
from ..figures import BLUE, GREY, Plot
from ..results import Result, Subject, json_number


@dataclass(frozen=True, eq=False)
class RegressionResult(Result):
    """`curve` is the word's SNR at each sample, and `all_coefficients` is bits x samples.

    The rest is of the sample with the highest SNR, which is column `best` of both. Bit 0 is the
    lowest bit of the first byte, and weights are in the samples' own unit. A bit that was left out
    has the weight 0, with an infinite standard error.
    """

    title = "Linear regression"

    curve: np.ndarray = field(repr=False)
    all_coefficients: np.ndarray = field(repr=False)
    standard_errors: np.ndarray = field(repr=False)
    intercept: float
    noise_variance: float
    threshold: float
    variable: str
    n_traces: int
    constant_bits: tuple[int, ...]
    collinear_bits: tuple[int, ...]
    best: int = field(repr=False)
    subject: Subject = field(repr=False)

    @property
    def snr(self) -> float:
        """The highest SNR, of all the bits together."""
        return max(0.0, float(self.curve[self.best]))

    @property
    def n_bits(self) -> int:
        """How many bits were fitted."""
        return len(self.standard_errors) - len(self.constant_bits) - len(self.collinear_bits)

    @property
    def bit_snr(self) -> float:
        """One bit's SNR, on average: one share's, where each bit is a share."""
        return self.snr / self.n_bits

    @property
    def sample(self) -> int:
        """Where the SNR is highest, counted from the start of the input as given."""
        return self.subject.axis.positions()[self.best]

    @property
    def coefficients(self) -> np.ndarray:
        """Each bit's weight at that sample."""
        return self.all_coefficients[:, self.best]

    @property
    def significant(self) -> bool:
        return float(self.curve[self.best]) > self.threshold

    @property
    def warnings(self) -> tuple[Notice, ...]:
        warnings = list(self.subject.warnings)
        if not self.significant:
            warnings.append(notices.regression_not_significant(self.variable, self.snr))
        if self.constant_bits:
            warnings.append(notices.constant_bits(self.variable, self.constant_bits))
        if self.collinear_bits:
            warnings.append(notices.collinear_bits(self.variable, self.collinear_bits))
        return tuple(warnings)

    def __str__(self) -> str:
        place = self.subject.axis.describe(self.best)
        bits = f"{counted(self.n_bits, 'bit')} of {self.variable}"
        found = f"Regression on {bits} gives the word an SNR of {self.snr:.3g} at {place}"
        if not self.significant:
            return f"{found}, which noise alone could give (threshold {self.threshold:.3g})."
        lines = [
            f"{found}; one bit's is {self.bit_snr:.3g} on average.",
            f"Noise alone would keep the word's under {self.threshold:.3g}. The noise variance "
            f"there is {self.noise_variance:.4g}, and the weights, as stored, are:",
        ]
        for first in range(0, len(self.coefficients), 8):
            weights, errors = (
                each[first : first + 8] for each in (self.coefficients, self.standard_errors)
            )
            cells = [
                f"{weight:9.3g}" if error < math.inf else f"{'-':>9}"
                for weight, error in zip(weights, errors, strict=True)
            ]
            largest = (
                f"  ± {errors[errors < math.inf].max():.2g}" if errors.min() < math.inf else ""
            )
            lines.append(
                f"  bits {f'{first}-{first + len(cells) - 1}':<7} {' '.join(cells)}{largest}"
            )
        return "\n".join(lines)

    def facts(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "snr": json_number(self.snr),
            "bit_snr": json_number(self.bit_snr),
            "sample": self.sample,
            "threshold": json_number(self.threshold),
            "significant": self.significant,
            "coefficients": self.coefficients.tolist(),
            "standard_errors": [json_number(error) for error in self.standard_errors],
            "intercept": self.intercept,
            "noise_variance": self.noise_variance,
            "constant_bits": list(self.constant_bits),
            "collinear_bits": list(self.collinear_bits),
            "n_traces": self.n_traces,
        }

    def arrays(self) -> dict[str, Any]:
        """Return the datasets `snr`, `coefficients`, `standard_errors` and `samples`."""
        arrays = {
            "snr": self.curve,
            "coefficients": self.all_coefficients,
            "standard_errors": self.standard_errors,
            "samples": self.subject.axis.positions(),
        }
        return arrays

    def explanation(self) -> str:
        return "Each sample is fitted as a constant, a weight for each bit, and noise."

    def plot(self) -> Plot:
        """Return a matplotlib figure of the SNR at each sample, and of the weights at the best."""
        return plot_regression(self)


def plot_regression(result: RegressionResult) -> Plot:
    plot, (above, below) = figures.new_plot(2, row_inches=2.5, sharex=False)
    axis, scale = result.subject.axis, result.subject.scale
    figures.draw_snr(above, axis, result.curve, result.threshold)
    above.set(xlabel=figures.sample_label(axis, scale), ylabel=f"SNR of {result.n_bits} bits")

    used = np.isfinite(result.standard_errors)
    weights, errors = result.coefficients[used], result.standard_errors[used]
    below.axhline(0, color=GREY, linewidth=0.9)
    style = {"fmt": "o", "markersize": 4, "color": BLUE}
    label = f"at {axis.describe(result.best)}, ± 2 standard errors"
    bars = 2 * abs(scale.gain) * errors
    below.errorbar(np.flatnonzero(used), scale.gain * weights, bars, label=label, **style)
    if not used.all():
        unused = np.flatnonzero(~used)
        below.plot(unused, 0 * unused, "x", color=GREY, label="constant or collinear")
    below.set(xlabel=f"bit of {result.variable}".replace("$", r"\$"))
    below.set(ylabel=f"weight ({figures.amplitude_unit(scale)})")
    below.locator_params(axis="x", integer=True)
    figures.legend_above(below)
    return plot

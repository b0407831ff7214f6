"""What a regression on bits found: their weights, the noise, and whose SNR it is."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import Notice, notices
from ...errors.wording import counted
from ..results import Subject, json_number, save_arrays

if TYPE_CHECKING:
    from ..figures import Plot


@dataclass(frozen=True, eq=False)
class RegressionResult:
    """`curve` is the word's SNR at each sample, and `all_coefficients` is bits x samples.

    The rest is of the sample with the highest SNR, which is column `best` of both. Bit 0 is the
    lowest bit of the first byte, and weights are in the samples' own unit. A bit that was left out
    has the weight 0, with an infinite standard error.
    """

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
            lines.append(f"  bits {f'{first}-{first + 7}':<7} {' '.join(cells)}{largest}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge regress --json` prints."""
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
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write HDF5 with the datasets `snr`, `coefficients`, `standard_errors` and `samples`."""
        arrays = {
            "snr": self.curve,
            "coefficients": self.all_coefficients,
            "standard_errors": self.standard_errors,
            "samples": self.subject.axis.positions(),
        }
        names = "variable", "threshold", "sample", "intercept", "noise_variance", "n_traces"
        facts = {name: getattr(self, name) for name in names}
        save_arrays(path, arrays, facts, overwrite=overwrite)

    def plot(self) -> "Plot":
        """Return a matplotlib figure of the SNR at each sample, and of the weights at the best."""
        from .plots import plot_regression  # matplotlib takes a while to import.

        return plot_regression(self)

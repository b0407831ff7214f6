"""Filters. Each works on one trace at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, notices
from ...runtime.threads import by_blocks
from ...traces import Scale, TraceSet
from ...traces.sample_axis import SampleAxis
from ...traces.traceset import PROBED_ROWS
from ...traces.views.history import Columns, Processed, add_record

Transform = Callable[[np.ndarray], np.ndarray]

BUTTERWORTH_ORDER = 4
# In cycles a sample. Far below the lowest edge, rounding ruins the filter.
LOWEST_EDGE, NYQUIST = 1e-7, 0.5


@dataclass(frozen=True)
class Filter(ABC):
    name: ClassVar[str]
    uses_neighbours: ClassVar[bool] = False

    def record(self) -> dict[str, Any]:
        # JSON does not take NumPy's numbers.
        given = {key: np.array(value).item() for key, value in asdict(self).items() if value}
        return {"step": self.name, **given}

    def view(self, traces: TraceSet) -> TraceSet:
        if self.uses_neighbours:
            traces.axis.require_unbroken(f"the {self.name} filter")
        return Filtered(traces, self)

    @abstractmethod
    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        """Return what filters float64 traces of this scale and length, and its output's scale."""


@dataclass(frozen=True)
class BandPass(Filter):
    """A fourth-order Butterworth filter, run forwards and backwards.

    Either of its edges, `low` and `high`, may be left out. An edge under 0.5 is in cycles a
    sample, and any other in hertz.
    """

    name, uses_neighbours = "band-pass", True
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        edges = [edge for edge in (self.low, self.high) if edge is not None]
        if not edges or not all(0 < edge < np.inf for edge in edges):
            raise InputError("a band-pass needs an edge above 0. Give low, high, or both.")

    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        from scipy import signal

        edges = [_cycles_a_sample(edge, scale) for edge in (self.low, self.high) if edge]
        if min(edges) < LOWEST_EDGE:
            raise InputError(
                f"the band has an edge at {min(edges):g} cycles a sample, too low to filter. "
                f"Give one in hertz, not megahertz, and of {LOWEST_EDGE:g} cycles a sample or more."
            )
        if len(edges) == 2 and edges[0] >= edges[1]:
            raise InputError(
                f"the band from {self.low:g} to {self.high:g} is empty. Put low below high."
            )
        kind = "bandpass" if len(edges) == 2 else "highpass" if self.low else "lowpass"
        sections = signal.butter(BUTTERWORTH_ORDER, np.squeeze(edges), kind, output="sos", fs=1)
        # A mirror keeps the level at the ends. SciPy's default would pin it to one noisy sample.
        padding = min(n_samples - 1, round(3 / edges[0]))
        transform = partial(signal.sosfiltfilt, sections, padtype="even", padlen=padding)
        return transform, replace(scale, offset=0.0) if self.low else scale


def _cycles_a_sample(edge: float, scale: Scale) -> float:
    if edge < NYQUIST:
        return edge
    if not scale.sample_interval:
        raise InputError(
            f"the band's edge of {edge:g} Hz means nothing without a sample rate, which these "
            "traces do not state. Give it in cycles a sample, below 0.5."
        )
    if edge * scale.sample_interval >= NYQUIST:
        raise InputError(
            f"the band's edge of {edge:g} Hz is too high for these traces. Give one below half "
            f"their sample rate, {NYQUIST / scale.sample_interval:g} Hz."
        )
    return edge * scale.sample_interval


@dataclass(frozen=True)
class Absolute(Filter):
    """Each sample's distance from zero volts."""

    name = "absolute"

    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        zero = scale.offset / scale.gain if scale.gain else 0.0
        return partial(_distance, zero), replace(scale, gain=abs(scale.gain), offset=0.0)


def _distance(zero: float, samples: np.ndarray) -> np.ndarray:
    return np.abs(samples - zero)


@dataclass(frozen=True)
class RemoveMean(Filter):
    """Each trace less its own mean. This hides a leak that lifts the whole trace."""

    name = "remove-mean"

    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        return _less_mean, replace(scale, offset=0.0)


def _less_mean(samples: np.ndarray) -> np.ndarray:
    return samples - samples.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class MovingAverage(Filter):
    """The mean of the `width` samples around each one. An even width delays by half a sample."""

    name, uses_neighbours = "moving-average", True
    width: int

    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        from scipy import ndimage

        _require_fit("a moving average's width", self.width, n_samples)
        return partial(ndimage.uniform_filter1d, size=self.width), scale


@dataclass(frozen=True)
class Decimate(Filter):
    """The mean of each `factor` adjacent samples, so that no leak falls between those kept."""

    name = "decimate"
    factor: int

    def view(self, traces: TraceSet) -> TraceSet:
        view = Filtered(traces, self)
        traces.axis.require_unbroken(f"a decimation by {self.factor}", self.factor)
        view.n_samples = -(-traces.n_samples // self.factor)
        view.axis = replace(traces.axis, step=traces.axis.step * self.factor)
        return view

    def prepare(self, scale: Scale, n_samples: int) -> tuple[Transform, Scale]:
        _require_fit("a decimation's factor", self.factor, n_samples)
        interval = scale.sample_interval and scale.sample_interval * self.factor
        return partial(_run_means, self.factor), replace(scale, sample_interval=interval)


def _run_means(factor: int, samples: np.ndarray) -> np.ndarray:
    edges = np.arange(0, samples.shape[1], factor)
    return np.add.reduceat(samples, edges, axis=1) / np.diff(edges, append=samples.shape[1])


def _require_fit(what: str, width: int, n_samples: int) -> None:
    if not 1 <= width <= n_samples:
        raise InputError(
            f"{what} of {width} does not fit traces of {n_samples:,} samples. "
            f"Give one from 1 to {n_samples}."
        )


def guide_filters(low: float | None, high: float | None, envelope: int | None) -> list[Filter]:
    """Return the filters for a copy that is band-passed, or its envelope over so many samples."""
    filters: list[Filter] = [] if low is None and high is None else [BandPass(low, high)]
    if envelope is not None:
        filters += [RemoveMean(), Absolute(), MovingAverage(envelope)]
    return filters


def chain(filters: Sequence[Filter], traces: TraceSet) -> list[Transform]:
    """Return the transforms for filters that keep the time base of `traces`."""
    transforms, scale = [], traces.scale
    for each in filters:
        if isinstance(each, Decimate):
            raise InputError("a guide must keep every sample. Decimate before aligning instead.")
        transform, scale = each.prepare(scale, traces.n_samples)
        transforms.append(transform)
    return transforms


class Filtered(Processed):
    def __init__(self, source: TraceSet, step: Filter) -> None:
        super().__init__(source)
        self._transform, self.scale = step.prepare(source.scale, source.n_samples)
        self.dtype = np.promote_types(source.dtype, np.float32)
        # The absolute value has a warning of its own.
        add_record(self, step.record(), [] if isinstance(step, Absolute) else [notices.filtered()])

    def _process(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        def work(block: np.ndarray) -> tuple[np.ndarray]:
            return (self._transform(block.astype(np.float64)).astype(self.dtype),)

        return by_blocks(work, samples)[0], {}


class Transformed(Processed):
    """What a user's function makes of the samples. If it changes their number, they count anew."""

    def __init__(self, source: TraceSet, function: Transform) -> None:
        super().__init__(source)
        named = getattr(function, "func", function)  # That of a `partial`.
        self._function, self._name = function, getattr(named, "__name__", type(named).__name__)
        samples = source.read(slice(PROBED_ROWS), columns=()).samples
        first = self._applied(samples)
        self.n_samples, self.dtype = first.shape[1], first.dtype
        alone = np.vstack([self._process(each[np.newaxis])[0] for each in samples])
        rounding = 1e-5 * np.abs(first[np.isfinite(first)]).max(initial=0)
        if not np.allclose(alone, first, rtol=0, atol=rounding, equal_nan=True):
            raise self._refusal("gives a trace other samples alone than among others")
        record: dict[str, Any] = {"step": "function", "name": self._name}
        self.scale = Scale(source.scale.sample_interval)
        if self.n_samples != source.n_samples:
            self.axis, self.scale = SampleAxis(0, self.n_samples), Scale()
            record["samples"] = f"{self.n_samples} made of {source.n_samples}, and counted from 0"
        add_record(self, record, [notices.filtered()])

    def _applied(self, samples: np.ndarray) -> np.ndarray:
        try:
            values = np.asarray(self._function(samples.astype(np.float64)))
        except (ValueError, IndexError) as error:
            raise self._refusal(f"fails on an array of shape {samples.shape}: {error}") from error
        fits = values.shape[:1] == samples.shape[:1] and values.ndim <= 2 and values.size
        if not fits or values.dtype.kind not in "biuf":
            raise self._refusal(f"makes {values.dtype} of shape {values.shape} of {samples.shape}")
        return values.reshape(len(values), -1).astype(np.float64, copy=False)

    def _process(self, samples: np.ndarray) -> tuple[np.ndarray, Columns]:
        values = self._applied(samples)
        if values.shape[1] != self.n_samples:
            raise self._refusal(f"gives {self.n_samples} samples, and then {values.shape[1]}")
        return values, {}

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"the step {self._name} {cause}. It gets some traces x samples, and must return a row "
            "of real numbers for each, from that trace alone: work along axis 1."
        )

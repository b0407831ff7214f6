"""What alignment learns from a sample of traces: their clock, and how clear their places are."""

import numpy as np

from ...traces import TraceSet

MOST_TRACES, LEAST_TRACES, MOST_SAMPLES = 256, 24, 1 << 22
SEED = 2011
# The poorest traces of the sample have no say in the reference.
TRUSTED_SHARE = 0.8

SEGMENT_SAMPLES = 4096
# Noise stands this far above the spectrum around it in one bin of a million.
LINE_RATIO = 20
LEAST_CYCLES, MOST_HARMONICS = 12, 8
UNKNOWN_PERIOD = 8.0

# If chance picks the place, the lead over the runner-up is about exponential, and a sixth of the
# traces are this close. If a pattern picks it, the leads are alike, and next to none is.
CLOSE_LEAD, MOST_CLOSE, LEAST_CLOSE = 0.25, 0.07, 2


def sample_rows(traces: TraceSet) -> np.ndarray:
    """Return one row from each of many equal stretches of the set.

    Each lies at random in its stretch, so neither sorted nor alternating groups bias the sample.
    """
    count = min(len(traces), MOST_TRACES, max(LEAST_TRACES, MOST_SAMPLES // traces.n_samples))
    edges = np.arange(count + 1) * len(traces) // count
    # Unlike a Generator's methods, the raw stream is the same in every version of NumPy.
    draws = np.random.PCG64(SEED).random_raw(count) >> np.uint64(1)
    return edges[:-1] + draws.astype(np.int64) % np.diff(edges)


def spread(count: int, most: int) -> np.ndarray:
    """Return up to `most` of `count` rows, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def trusted(quality: np.ndarray) -> np.ndarray:
    return quality >= np.quantile(quality, 1 - TRUSTED_SHARE, method="lower")


def mean_present(aligned: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Return each sample's mean over the traces that have it, which the others mark with NaN."""
    counts = np.count_nonzero(~np.isnan(aligned), axis=0)
    sums = np.nansum(aligned, axis=0, dtype=np.float64)
    return np.where(counts, sums / np.maximum(counts, 1), otherwise).astype(aligned.dtype)


def correlation_time(residuals: np.ndarray, lags: int) -> float:
    """Return how much more a sum of their squares varies than that of white residuals."""
    residuals = np.nan_to_num(residuals[spread(len(residuals), 32)])
    residuals -= residuals.mean(axis=1, keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(residuals)) ** 2, axis=0)
    covariance = np.fft.irfft(power, residuals.shape[1])[: min(lags, len(power) // 2) + 1]
    return float(2 * np.sum((covariance / covariance[0]) ** 2) - 1) if covariance[0] > 0 else 1.0


def clock_period(traces: np.ndarray) -> float | None:
    """Return the samples in a cycle, from the spectrum's strongest line, or None if it has none.

    >>> pulses = np.tile([0, 9, 0, 0, 7, 0, 0], 200) + np.random.default_rng(0).random((8, 1400))
    >>> round(clock_period(pulses), 1)
    7.0
    """
    from scipy import ndimage

    size = min(traces.shape[1], SEGMENT_SAMPLES)
    if size < 4 * LEAST_CYCLES:
        return None
    segments = traces[:, : traces.shape[1] // size * size].reshape(-1, size)
    segments = segments[spread(len(segments), 64)]
    segments = (segments - segments.mean(axis=1, keepdims=True)) * np.hanning(size)
    power = np.mean(np.abs(np.fft.rfft(segments)) ** 2, axis=0)
    around = ndimage.median_filter(power, max(17, size // 32) | 1, mode="mirror")
    lines = power * (power > LINE_RATIO * np.maximum(around, 1e-6 * power.max()))
    lines[:LEAST_CYCLES] = 0
    if not lines.any():
        return None
    # A narrow pulse may put more into a harmonic than into the clock's own line.
    strongest = int(lines.argmax())
    for harmonic in range(MOST_HARMONICS, 1, -1):
        place = round(strongest / harmonic)
        if lines[place - 1 : place + 2].max() > lines[strongest] / LINE_RATIO:
            return size * harmonic / strongest
    return size / strongest


def leads(fits: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return by how much the best fit beats the next best peak, for each row that has another.

    `own` is the reference's fit to itself at the same shifts, which shows how wide a peak is.

    >>> leads(np.array([[1.0, 5, 4, 0, 2, 3, 1]]), np.array([3, 1, 4, 5, 4, 1, 3])).tolist()
    [2.0]
    """
    rising = np.flatnonzero(np.diff(own[len(own) // 2 :]) > 0)
    if not len(rising):
        return np.empty(0)
    apart = np.abs(np.arange(fits.shape[1]) - fits.argmax(axis=1, keepdims=True)) > rising[0]
    rivals = apart & _peaks(fits)
    found = fits.max(axis=1) - np.where(rivals, fits, -np.inf).max(axis=1)
    return found[rivals.any(axis=1)]


def likest_lags(own: np.ndarray, most: int) -> list[int]:
    """Return the shifts of the highest peaks in a reference's fit to itself, but for no shift.

    >>> likest_lags(np.array([0, 2, 1, 5, 1, 3, 0]), 1)
    [2]
    """
    centre, places = len(own) // 2, np.flatnonzero(_peaks(own))
    places = places[places != centre]
    return (places[np.argsort(-own[places])[:most]] - centre).tolist()


def _peaks(fits: np.ndarray) -> np.ndarray:
    peaks, inner = np.zeros(fits.shape, bool), fits[..., 1:-1]
    peaks[..., 1:-1] = (inner > fits[..., :-2]) & (inner >= fits[..., 2:])
    return peaks


def is_ambiguous(leads: np.ndarray) -> bool:
    close = np.count_nonzero(leads <= CLOSE_LEAD * np.median(leads)) if len(leads) else 0
    return bool(close >= max(LEAST_CLOSE, MOST_CLOSE * len(leads)))

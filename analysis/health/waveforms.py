"""Checks of the few traces that are kept whole: clipping and misalignment."""

from collections.abc import Iterator

import numpy as np

from ...errors import Notice, notices
from .survey import STRETCH, HealthEvidence

# A wave of more cycles in a trace is taken for a clock, and so is a fast one with nothing under it.
MOST_CYCLES, SHORTEST_PERIOD = 64, 12
HARMONICS = 9
# With fewer cycles in view, a wave has no phase to speak of, and is drift.
LEAST_CYCLES = 2
# Of what varies between traces, a weaker wave cannot pass for their shape.
LEAST_SHARE = 0.15
LEAST_BEAT = 0.05
LEAST_TRACES, MOST_TRACES = 8, 64

LEAST_CLIPPED, LEAST_LEVELS, VALUES_JUDGED = 8, 10, 1 << 14
LEAST_ALIGNED_SAMPLES, LEAST_SHAPED_LEVELS, LEAST_PAIRS, MOST_PAIRED = 32, 6, 6, 20
# Over so few samples, even a clock that wanders is only shifted.
SHORT_STRETCH = 128
MOST_HUMS = 2


def clipping(evidence: HealthEvidence) -> Iterator[Notice]:
    """Find values that pile up at the highest or the lowest that the traces take."""
    traces = evidence.survey.traces
    for end, rail in (("highest", traces.max()), ("lowest", traces.min())):
        hits = traces == rail
        if evidence.emulated or np.count_nonzero(hits) < LEAST_CLIPPED:
            continue
        if _piles_up(evidence.trace_groups, rail) or _is_held(traces, hits.all(axis=0)):
            counts, name = hits.sum(axis=0), evidence.subject.name
            worst, place = counts.max() / len(traces), evidence.place(int(counts.argmax()))
            yield notices.clipping(name, end, rail, share=hits.mean(), worst=worst, place=place)
            return


def _is_held(traces: np.ndarray, held: np.ndarray) -> bool:
    """Whether a noisy signal runs into the rail, and stays a while. Padding lies at an end."""
    edges = np.flatnonzero(np.diff(held, prepend=False, append=False)).reshape(-1, 2)
    inner = [(start, stop) for start, stop in edges if start and start + 2 < stop < len(held)]
    if not inner or len(np.unique(traces[:, inner[0][0] - 1])) < LEAST_SHAPED_LEVELS:
        return False
    # Samples that were blanked out cut a flat trace too, where nothing would reach a rail.
    free = traces[:, ~held].astype(np.float64)
    return bool(np.ptp(free.mean(axis=0)) > 3 * np.median(free.std(axis=0)))


def _piles_up(groups: list[np.ndarray], rail: np.generic) -> bool:
    kind = groups[0].dtype
    # Zero is no sign of a converter's end: Hamming weights and padding have it too.
    at_type_end = kind.kind in "iu" and rail and rail in (np.iinfo(kind).min, np.iinfo(kind).max)
    values = []
    for traces in groups:
        hits = traces == rail
        counted = True if at_type_end else ~hits.all(axis=0)
        # Each half picks the samples at which the other is counted: picking makes a pile itself.
        for half in (0, 1):
            picked = np.flatnonzero(hits[half::2].any(axis=0) & counted)
            step = 1 + len(picked) * len(traces) // VALUES_JUDGED
            values.append(traces[1 - half :: 2, picked[::step]].reshape(-1))
    if not len(joined := np.concatenate(values)):
        return False
    levels, counts = np.unique(joined, return_counts=True)
    if levels[0] != rail:
        levels, counts = levels[::-1], counts[::-1]
    if levels[0] != rail:
        return False
    if len(levels) == 1:
        return bool(at_type_end) and any(
            len(np.unique(each[:1])) >= LEAST_LEVELS for each in groups
        )
    distances = np.abs(levels.astype(np.float64) - float(rail))
    # Few levels are noise-free values, and so is one that stands apart from the others.
    if len(levels) < LEAST_LEVELS or distances[1] > distances[-1] / 4:
        return False
    # A skewed noise is densest at its end too, but then its counts rise all the way there.
    rising = counts[1] > 1.5 * counts[3] + 3 * np.sqrt(counts[1])
    usual = counts[1:4].max() * (4 if rising and not at_type_end else 1.5)
    return bool(counts[0] >= LEAST_CLIPPED and counts[0] > usual + 5 * np.sqrt(usual))


def misaligned(evidence: HealthEvidence) -> Iterator[Notice]:
    """Find pairs of traces of one group that match far better once one is shifted, hum aside."""
    n_samples = evidence.survey.traces.shape[1]
    groups = [each for each in evidence.trace_groups if len(each) > 1]
    if evidence.emulated or n_samples < LEAST_ALIGNED_SAMPLES or not groups:
        return
    width = min(STRETCH, n_samples)
    left = _liveliest(groups[0][:1], width)
    stretch = [each[:, left : left + width] for each in groups]
    for _ in range(MOST_HUMS if _has_shape(stretch[0]) else 0):
        if not (stretch := without_hum(stretch, evidence.survey.n_samples)):
            break
        groups, n_samples = stretch, width
    for width in sorted({min(each, n_samples) for each in (STRETCH, SHORT_STRETCH)}, reverse=True):
        left = _liveliest(groups[0][:1], width)
        most = max(MOST_PAIRED, 4 * STRETCH // width) // len(groups)
        rows = (np.linspace(0, len(each) - 1, min(most, len(each)), dtype=int) for each in groups)
        pieces = (each[at, left : left + width] for each, at in zip(groups, rows, strict=True))
        shifts = np.concatenate([_shifts(piece) for piece in pieces])
        moved = np.sort(np.abs(shifts[shifts != 0])) * evidence.subject.axis.step
        if len(shifts) >= LEAST_PAIRS and len(moved) >= max(4, len(shifts) / 4):
            median = moved[len(moved) // 2]
            yield notices.misaligned(evidence.subject.name, len(moved), len(shifts), median)
            return


def _liveliest(traces: np.ndarray, width: int) -> int:
    """Return the start of the stretch in which the traces move most."""
    count = traces.shape[1] // width
    parts = traces[:, : count * width].reshape(len(traces), count, width)
    return width * int(parts.std(axis=2).sum(axis=0).argmax())


def _has_shape(traces: np.ndarray) -> bool:
    """Rare steps of a coarse noise have none."""
    return len(np.unique(traces[:2, :: 1 + traces.shape[1] // 256])) >= LEAST_SHAPED_LEVELS


def _shifts(traces: np.ndarray) -> np.ndarray:
    """Return the shift between each trace and the next, or 0 where none is clearly better."""
    width = traces.shape[1]
    if not _has_shape(traces):
        return np.zeros(len(traces) - 1, int)
    values = traces - traces.mean(axis=1, keepdims=True, dtype=np.float64)
    # Two tall spikes of noise would match each other at some shift.
    reach = 3 * np.sqrt((values**2).mean(axis=1, keepdims=True))
    spectra = np.fft.rfft(values.clip(-reach, reach))
    spectra[:, 0] = 0
    powers = spectra.real**2 + spectra.imag**2
    norms = powers.sum(axis=1, keepdims=True)
    norms[norms == 0] = 1
    spectra, powers = spectra / np.sqrt(norms), powers / norms
    fits = np.fft.irfft(spectra[1:] * spectra[:-1].conj(), width) * (width / 2)
    lags, best = fits.argmax(axis=1), fits.max(axis=1)
    # Bartlett's formula: how well unrelated traces with these spectra match.
    chance = np.sqrt((powers[1:] * powers[:-1]).sum(axis=1) / 2)
    # A clock has too few frequencies to beat that. Unlike noise, it has each at a steady power.
    bands = (powers[:, 2:-2] + powers[:, 3:-1] + powers[:, 4:]) * norms
    is_steady = bands.std(axis=0) < 0.25 * bands.mean(axis=0)
    steady = len(traces) > 7 and powers[:, 3:-1].mean(axis=0)[is_steady].sum() > 0.4
    gain = best - fits[:, 0]
    clear = (best > 5 * chance) & (gain > 3 * chance) | steady & (best > 0.5)
    return np.where(clear & (gain > 0.25 * best), (lags + width // 2) % width - width // 2, 0)


def without_hum(groups: list[np.ndarray], n_samples: int) -> list[np.ndarray] | None:
    """Return a stretch of each group's traces without its hum, or None if it has none.

    Hum is a slow wave whose phase is any at all, and which nothing else in a trace follows. To a
    correlation it looks like jitter, as does a slow drift. `n_samples` is a whole trace's length.
    """
    few = [each[:: 1 + len(each) // MOST_TRACES].astype(np.float64) for each in groups]
    varying = np.concatenate([each - each.mean(axis=0) for each in few])
    varying -= varying.mean(axis=1, keepdims=True)
    width = varying.shape[1]
    power = (np.abs(np.fft.rfft(varying)) ** 2).sum(axis=0)
    peak = int(power.argmax())
    strong = power[max(0, peak - 1) : peak + 2].sum() > LEAST_SHARE * power.sum()
    if len(varying) < LEAST_TRACES or not strong or peak > MOST_CYCLES * width / n_samples + 0.5:
        return None
    cycles = _cycles(varying, peak)
    basis = _basis(cycles, width, HARMONICS)
    if cycles >= LEAST_CYCLES and _is_clock(np.concatenate(few), varying, cycles, basis):
        return None
    quiet = [each - each @ basis @ basis.T for each in groups]
    largest = max(quiet, key=len)
    in_line = largest.mean(axis=0).var() > largest.var(axis=0).mean() / 2
    return quiet if in_line or width / cycles >= SHORTEST_PERIOD else None


def _basis(cycles: float, width: int, harmonics: int) -> np.ndarray:
    """Return orthonormal columns that span a level, a slope and a wave that may be out of tune."""
    time = np.linspace(-0.5, 0.5, width, endpoint=False)
    orders = np.arange(1, min(harmonics, width // 6) + 1)
    waves = np.exp(2j * np.pi * cycles * np.outer(time, orders))
    if harmonics == HARMONICS:
        waves = np.column_stack([waves, waves[:, : width // 64] * time[:, np.newaxis]])
    return np.linalg.qr(np.column_stack([np.ones(width), time, np.real(waves), np.imag(waves)]))[0]


def _cycles(varying: np.ndarray, near: float) -> float:
    """Return the cycles in view of the wave that fits best, by an ever finer search."""
    for reach, harmonics in ((1, 1), (1 / 4, 3), (1 / 16, 3), (1 / 64, 3)):
        tried = (near + reach * np.linspace(-1, 1, 9)).clip(0.25)
        fits = [
            np.sum((varying @ _basis(each, varying.shape[1], harmonics)) ** 2) for each in tried
        ]
        near = float(tried[np.argmax(fits)])
    return near


def _is_clock(traces: np.ndarray, varying: np.ndarray, cycles: float, basis: np.ndarray) -> bool:
    count, width = varying.shape
    angles = 2 * np.pi * cycles * np.arange(width) / width
    fit = np.linalg.pinv(np.column_stack([np.cos(angles), np.sin(angles), np.ones(width)]))
    whole, phasors = (each @ (fit[0] - 1j * fit[1]) for each in (traces, varying))
    periodic = varying @ basis
    # Narrow pulses have more in their harmonics than in their fundamental.
    if np.sum(np.abs(phasors) ** 2) * width < np.sum(periodic**2):
        return True
    # Hum circles the mean trace. Jitter of less than a cycle makes an arc about zero.
    on_arc = abs(np.exp(1j * np.angle(whole)).mean()) > np.sqrt(8 / count)
    if on_arc and np.abs(whole).std() < np.abs(phasors).std():
        return True
    # A clock's cycles differ, so that what is left comes and goes with them.
    left = (varying - periodic @ basis.T) ** 2
    level, turns = left.mean(), np.exp(1j * (angles + np.angle(phasors)[:, np.newaxis]))
    for order in (1, 2):
        beats = ((left - level) * turns**order).mean(axis=1)
        if abs(beats.mean()) > max(LEAST_BEAT * level, 5 * beats.std() / np.sqrt(count)):
            return True
    return False

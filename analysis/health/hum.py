"""Takes hum and slow drift out of a few traces, since to a correlation they look like jitter.

Hum is a slow wave whose phase is any at all, and which nothing else in a trace follows.
"""

import numpy as np

# A wave of more cycles in a trace is taken for a clock, and so is a fast one with nothing under it.
MOST_CYCLES, SHORTEST_PERIOD = 64, 12
HARMONICS = 9
# With fewer cycles in view, a wave has no phase to speak of, and is drift.
LEAST_CYCLES = 2
# Of what varies between traces, a weaker wave cannot pass for their shape.
LEAST_SHARE = 0.15
LEAST_BEAT = 0.05
LEAST_TRACES, MOST_TRACES = 8, 64


def without_hum(groups: list[np.ndarray], n_samples: int) -> list[np.ndarray] | None:
    """Return a stretch of each group's traces without its hum, or None if it has none.

    `n_samples` is the length of a whole trace.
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

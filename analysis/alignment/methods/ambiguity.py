"""Whether traces can tell their place from another, such as one clock cycle from the next."""

import numpy as np

# If chance picks the place, the lead over the runner-up is about exponential, and a sixth of the
# traces are this close. If a pattern picks it, the leads are alike, and next to none is.
CLOSE_LEAD, MOST_CLOSE, LEAST_CLOSE = 0.25, 0.07, 2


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

"""Leakage models: what of a value shows in a trace."""

import re
from typing import Annotated

import numpy as np

from ...errors import InputError
from ...runtime.settings import Option

BYTES = np.arange(256, dtype=np.uint8)
MODELS = {
    "value": BYTES,
    "weight": np.unpackbits(BYTES[:, np.newaxis], axis=1).sum(axis=1, dtype=np.uint8),
    **{f"bit:{bit}": (BYTES >> bit) & 1 for bit in range(8)},
}


def require_model(model: str) -> None:
    if not re.fullmatch("value|weight|bit:(?:[1-5]?[0-9]|6[0-3])", model):
        raise InputError(f"'{model}' is not a model. Write value, weight, or a bit such as bit:0.")


def modelled(values: np.ndarray, model: str) -> np.ndarray:
    """Return unsigned `values` as they are, or their weights or one of their bits as uint8.

    >>> modelled(np.array([0xFFFF, 0x0101], np.uint16), "weight").tolist()
    [16, 2]
    """
    if model == "value":
        return values
    if model == "weight":
        octets = values[..., np.newaxis].view(np.uint8)
        return MODELS[model].take(octets).sum(axis=-1, dtype=np.uint8)
    return (values >> int(model.removeprefix("bit:"))).astype(np.uint8) & 1


ModelName = Annotated[
    str,
    Option(
        "What leaks of the variable: value, weight (its Hamming weight) or bit:N.",
        "M",
        require_model,
    ),
]

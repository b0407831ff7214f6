"""The leakage models. Each adds a count of bits to the one sample of an instruction."""

from collections.abc import Callable, Iterable

from ...errors import InputError
from .effects import D0, PC, Effects, N
from .values import ones


def _weight(effects: Effects) -> None:
    for result in effects.results:
        effects.count(result.value, effects.zero)


def _distance(effects: Effects) -> None:
    for slot, value in effects.written.items():
        if slot < PC or D0 <= slot < N:
            effects.count(effects.state(slot), value)
    for old, new in effects.overwritten:
        effects.count(old, new)


def _bus(effects: Effects) -> None:
    for slot, value in effects.on_buses:
        effects.count(effects.written.get(slot) or effects.state(slot), value)
        effects.written[slot] = value


def _coupling(effects: Effects) -> None:
    for value, bits in effects.results:
        effects.count(value >> 1, value & ones(bits - 1))


def _spread(effects: Effects) -> None:
    for value, bits in effects.results:
        for apart in range(1, bits):
            effects.count(value >> apart, value & ones(bits - apart))


MODELS: dict[str, Callable[[Effects], None]] = {
    "weight": _weight,
    "distance": _distance,
    "bus": _bus,
    "coupling": _coupling,
    "spread": _spread,
}


def parse_models(models: str | Iterable[str]) -> tuple[str, ...]:
    """Read the names of models, given as a list or between commas.

    >>> parse_models("distance, weight")
    ('weight', 'distance')
    """
    names = [name.strip() for name in (models.split(",") if isinstance(models, str) else models)]
    for name in names or [""]:
        if name not in MODELS:
            raise InputError(
                f"there is no leakage model '{name}'. Choose from {', '.join(MODELS)}, "
                "with commas between several."
            )
    return tuple(name for name in MODELS if name in names)

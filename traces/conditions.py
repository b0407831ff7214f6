"""The conditions under which a store's traces were taken. Only like traces are joined."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..errors.wording import first_few
from .traceset import TraceSet

# Of a config's bench, all shapes a trace but these. A key that comes later counts by default.
BENCH = ("scope", "target", "virtual")
HARMLESS = {
    *("driver", "options", "address", "port", "timeout", "baud", "hello", "programmer", "seed"),
    # Paths depend on the current folder. The target names its firmware, or gives its digest.
    *("firmware", "bitstream", "registers"),
    *("missed_trigger", "extra_trigger", "wrong_ciphertext", "stall", "cut_connection", "reboot"),
    *("short_segments", "arming_seconds"),
}
MEASUREMENT = ("repeats", "first_round_only")
# What the groups stand for. Two fixed inputs in one group can cancel each other's leak.
GROUPING = ("kind", "key", "fixed_plaintext", "second_plaintext", "semi_fixed_round")
# A scope's read-outs waver a little. Version 0.1.0 held each resume only to the run before it, so
# the stores of one campaign can lie several such steps apart, and must still open.
TOLERANCE, TOLERANCE_OF_STORES = 1e-4, 1e-3


class SharedConditions:
    """Gathers what each set records, and refuses one that contradicts an earlier one.

    What a set does not record contradicts nothing. Sets that are `a_group_each` differ in their
    inputs on purpose.
    """

    def __init__(self, *, a_group_each: bool) -> None:
        self._same_groups = not a_group_each
        self._known: dict[str, tuple[Any, str]] = {}

    def admit(self, traces: TraceSet) -> None:
        if not traces.origin.provenance:
            return
        by_source: dict[str, list[str]] = {}
        for key, value in self._of(traces).items():
            known, source = self._known.setdefault(key, (value, traces.name))
            if not _same(known, value, TOLERANCE_OF_STORES):
                by_source.setdefault(source, []).append(f"{key} ({known} and {value})")
        for source, texts in by_source.items():
            raise InputError(
                f"{source} and {traces.name} were not taken alike. They differ in "
                f"{first_few(texts, 4)}. Analyse them apart, with a folder for each campaign."
            )

    def _of(self, traces: TraceSet) -> dict[str, Any]:
        provenance, target = traces.origin.provenance, traces.origin.target
        config = _table(provenance, "config")
        found = {"masks": provenance.get("masks")}
        if "target" in provenance:
            record = target.to_json() | {"cipher": target.cipher and target.cipher.lower()}
            record["description"] = re.sub(r" at \d+ baud", "", target.description)
            found |= {f"the target's {key}": value for key, value in record.items()}
        found |= {
            f"the scope's {k}": value for k, value in _table(provenance, "instrument").items()
        }
        has_groups = self._same_groups and "group" in traces.columns
        for key, value in _table(provenance, "emulation").items():
            if key != "seed" and (key != "fixed" or has_groups):
                found[f"the emulation's {key}"] = value
        for section in BENCH:
            keys = _table(config, section).items()
            found |= {f"{section}.{key}": value for key, value in keys if key not in HARMLESS}
        for key in (*MEASUREMENT, *GROUPING * has_groups):
            found[f"campaign.{key}"] = _table(config, "campaign").get(key)
        return {key: value for key, value in found.items() if value not in (None, "")}


def _table(record: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Other programs write stores too, so a value of the wrong type counts as absent."""
    return table if isinstance(table := record.get(key), Mapping) else {}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each condition that changed.

    >>> differences({"rate": 1e9, "slope": "rising"}, {"rate": 1.00001e9, "slope": "falling"})
    {'slope': ('rising', 'falling')}
    """
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
    return {key: pair for key, pair in pairs.items() if not _same(*pair, TOLERANCE)}


def _same(one: Any, other: Any, tolerance: float) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=tolerance, abs_tol=1e-15)
    return one == other

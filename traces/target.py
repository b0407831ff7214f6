"""What a target said of itself, as a store's provenance keeps it under `target`."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

# A hello names its firmware in its text alone, as in "rp-aes, 3 shares, profile karatsuba".
_FIRMWARE = re.compile(r"(?<![^\s,])\w+-(aes|present|fantomas)(-\w+)?(?![^\s,])")
_PROFILE = re.compile(r"\bprofile ([\w-]+)")
# The first release's emulator recorded no cipher.
_CIPHERS = {"aes": "aes-128", "present": "present-80", "fantomas": "fantomas*"}


@dataclass(frozen=True, kw_only=True)
class TargetRecord:
    """None stands for what is not known. `description` is for people, and decides nothing.

    No hardware gave `modelled` traces. `emulated` ones are modelled from machine code.
    `firmware` and `profile` are as `leakgauge build` names them.
    """

    cipher: str | None = None
    shares: int | None = None
    description: str = ""
    modelled: bool = False
    emulated: bool = False
    firmware: str | None = None
    profile: str | None = None

    @classmethod
    def read(cls, recorded: object) -> Self:
        """Take the fields of a hello or a store. What it lacks follows from its description.

        >>> found = TargetRecord.read({"description": "emulated m4-aes-32, profile paper, round 1"})
        >>> found.emulated, found.firmware, found.profile, found.cipher
        (True, 'm4-aes-32', 'paper', 'aes-128')
        """
        given = recorded if isinstance(recorded, Mapping) else {}
        # Other programs write stores too, so a value of the wrong type counts as absent.
        known = {
            each.name: given[each.name]
            for each in fields(cls)
            if each.name in given and isinstance(given[each.name], each.type)  # pyright: ignore
        }
        text = known.get("description", "")
        firmware, profile = _FIRMWARE.search(text), _PROFILE.search(text)
        emulated = text.startswith("emulated")
        told = cls(
            cipher=_CIPHERS[firmware[1]] if firmware and emulated else None,
            emulated=emulated,
            firmware=firmware and firmware[0],
            profile=firmware and profile and profile[1],
        )
        return replace(told, **known)

    def under_emulation(self, what: str, shares: int) -> Self:
        """Return the record of this target's emulated traces."""
        description = f"emulated {what}; not run on hardware"
        return replace(self, shares=shares, description=description, modelled=True, emulated=True)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

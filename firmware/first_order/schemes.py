"""The schemes and linear layers by name, and which pairs of them are flawed.

They are those of Ming, Zhou, Li and Zhang, "A secure and highly efficient first-order masking
scheme for AES linear operations" (2021).
"""

from typing import NamedTuple

from ...errors import InputError, Notice, notices

# A linear code of length 8 and dual distance 4, as in the DPA contest v4.
RSM_MASKS = tuple(bytes.fromhex("00 0f 36 39 53 5c 65 6a 95 9a a3 ac c6 c9 f0 ff"))


class Scheme(NamedTuple):
    """`macro` is its name in C. `masks` are its fixed ones, if it does not draw whole bytes."""

    macro: str
    masks: tuple[int, ...] = ()


SCHEMES = {
    "sp-aes": Scheme("SCHEME_SP"),
    "ascad-aes": Scheme("SCHEME_ASCAD"),
    "rsm1-aes": Scheme("SCHEME_RSM_1", RSM_MASKS),
    "rsm2-aes": Scheme("SCHEME_RSM_2", tuple(mask ^ 0x03 for mask in RSM_MASKS)),
}
LAYERS = {
    "algorithm-4": "ALGORITHM_4",
    "original": "ORIGINAL",
    "algorithm-3": "ALGORITHM_3",
    "efficient": "EFFICIENT",
}
VARIANTS, PROFILES = tuple(SCHEMES), tuple(LAYERS)

_FLAWS = {
    ("sp-aes", "original"): "adds bytes under the same mask, which unmasks their sum",
    ("rsm1-aes", "original"): "leaves bit 3 of the sum of two bytes unmasked",
    ("rsm1-aes", "algorithm-3"): "leaves bit 3 of its output unmasked",
}


def flaw(name: str, profile: str) -> Notice | None:
    """Return the warning that goes wherever a flawed pair appears."""
    cause = _FLAWS.get((name, profile))
    return notices.teaching_example(name, profile, cause) if cause else None


def caveat(name: str) -> Notice | None:
    """Return what holds for a scheme under any linear layer."""
    return notices.low_entropy_masks(name) if SCHEMES[name].masks else None


def require_choices(name: str, profile: str) -> None:
    if name not in SCHEMES:
        raise InputError(f"there is no scheme '{name}'. Choose from {', '.join(VARIANTS)}.")
    if profile not in LAYERS:
        raise InputError(f"{name} has no profile '{profile}'. Choose from {', '.join(PROFILES)}.")

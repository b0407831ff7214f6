"""The inputs of a campaign. Input i depends on the seed and on i alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np

from ...ciphers import CIPHERS, Cipher, aes
from ...errors import InputError, Notice, notices
from ..config import TVLA_VECTORS, CampaignConfig, Kind
from .cipher import AES

Columns = dict[str, np.ndarray]

SEMI_FIXED_STATE = np.frombuffer(bytes.fromhex("8b8a490bdf7c00bdd7e6066c61002412"), np.uint8)
SEMI_FIXED_VARIED = 4
_PLAINTEXTS, _KEYS, _MASKS = (part << 8 for part in range(3))


class Stream(IntEnum):
    """Inputs that serve different ends share no random bytes."""

    CAMPAIGN = 0
    PROFILING = 1
    TRIAL = 2
    WARM_UP = 3


@dataclass(frozen=True)
class Inputs:
    """A kind of campaign with its vectors. The length of `fixed` is that of every input."""

    seed: int
    key: bytes
    fixed: bytes
    kind: Kind = "fixed-vs-random"
    second: bytes = b""
    semi_fixed_round: int = 5
    mask_bytes: int = 0
    stream: Stream = Stream.CAMPAIGN

    @classmethod
    def of(cls, campaign: CampaignConfig, input_bytes: int, key_bytes: int) -> Self:
        """Take the config's vectors. TVLA's are cut or repeated to fit another cipher."""

        def vector(key: str, length: int) -> bytes:
            text = getattr(campaign, key)
            if text in TVLA_VECTORS:
                return np.resize(_row(bytes.fromhex(text)), length).tobytes()
            if len(text) != 2 * length:
                raise InputError(
                    f"campaign.{key} has {len(text) // 2} bytes, but the cipher takes {length}. "
                    f"Write it as {2 * length} hex digits."
                )
            return bytes.fromhex(text)

        assert campaign.seed is not None
        inputs = cls(
            campaign.seed,
            vector("key", key_bytes),
            vector("fixed_plaintext", input_bytes),
            campaign.kind,
            vector("second_plaintext", input_bytes),
            campaign.semi_fixed_round,
        )
        if inputs.kind == "fixed-vs-fixed" and inputs.fixed == inputs.second:
            raise InputError(
                "campaign.fixed_plaintext and campaign.second_plaintext are equal, so no leak "
                "could show. Change one of them."
            )
        if inputs.kind == "fixed-vs-random-key" and not key_bytes:
            raise InputError("the cipher takes no key to vary. Choose another campaign.kind.")
        return inputs

    @property
    def key_each(self) -> bool:
        return self.kind == "fixed-vs-random-key"

    def for_profiling(self) -> Self:
        return replace(self, kind="random", mask_bytes=0, stream=Stream.PROFILING)

    def columns(self, start: int, count: int) -> Columns:
        """Return `plaintext`, and where they apply `group`, `key` and `masks`, for a range."""
        drawn = self._draw(_PLAINTEXTS, start, count, len(self.fixed) + 1)
        plaintext, group = drawn[:, :-1].copy(), drawn[:, -1] & np.uint8(1)
        key, first = np.tile(_row(self.key), (count, 1)), group == 0
        match self.kind:
            case "fixed-vs-random":
                plaintext[first] = _row(self.fixed)
            case "fixed-vs-fixed":
                plaintext[first], plaintext[~first] = _row(self.fixed), _row(self.second)
            case "fixed-vs-random-key":
                key[~first] = self._draw(_KEYS, start, count, len(self.key))[~first]
            case "semi-fixed":
                state = plaintext[first]
                state[:, SEMI_FIXED_VARIED:] = SEMI_FIXED_STATE[SEMI_FIXED_VARIED:]
                plaintext[first] = aes.rewind(state, _row(self.key), self.semi_fixed_round)
            case "random":
                pass
        columns = {} if self.kind == "random" else {"group": group}
        columns["plaintext"] = plaintext
        if self.key:
            columns["key"] = key
        if self.mask_bytes:
            columns["masks"] = self._draw(_MASKS, start, count, self.mask_bytes).copy()
        return columns

    def _draw(self, part: int, start: int, count: int, length: int) -> np.ndarray:
        # Philox turns each count into 32 bytes. NumPy keeps this raw output the same from
        # version to version, which it does not promise for Generator's methods.
        blocks = -(-length // 32)
        key = np.array([self.seed, self.stream + part], np.uint64)
        words = np.random.Philox(key=key, counter=start * blocks).random_raw(4 * blocks * count)
        return words.astype("<u8").view(np.uint8).reshape(count, 32 * blocks)[:, :length]


def require_vectors(campaign: CampaignConfig, cipher: Cipher) -> None:
    """Refuse vectors that fit nothing that the target could turn out to run."""
    for other in CIPHERS.values() if cipher is AES else ():
        with suppress(InputError):
            Inputs.of(campaign, other.block_bytes, other.key_bytes)
            return
    Inputs.of(campaign, cipher.block_bytes, cipher.key_bytes)


def blind_bytes(inputs: Inputs, cipher: Cipher) -> Iterator[Notice]:
    """Name the bytes whose mean weight is the same in both groups."""
    key = _row(inputs.key)
    fix = "campaign.fixed_plaintext"
    if inputs.key_each:
        name, values, fix = "the fixed key", key[np.newaxis], "campaign.key"
        other_twice = 8
    elif inputs.kind == "fixed-vs-fixed":
        name, values = cipher.first_value(np.stack([_row(inputs.fixed), _row(inputs.second)]), key)
        other_twice = 2 * _weights(values[1])
    elif inputs.kind == "fixed-vs-random":
        random = inputs.for_profiling().columns(0, 64)["plaintext"]
        name, values = cipher.first_value(np.vstack([_row(inputs.fixed), random]), key)
        # A byte may hold a nibble, or bits that never change.
        always, ever = np.bitwise_and.reduce(values[1:]), np.bitwise_or.reduce(values[1:])
        other_twice = np.where(always == ever, -1, _weights(always) + _weights(ever))
    else:
        return
    blind = np.flatnonzero(2 * _weights(values[0]) == other_twice).tolist()
    if not blind:
        return
    is_aes = cipher is AES and inputs.kind == "fixed-vs-random"
    better = (key ^ aes.INVERSE_SBOX[0]).tobytes().hex() if is_aes else None
    yield notices.blind_bytes(name, blind, fix, better)


def _row(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def _weights(row: np.ndarray) -> np.ndarray:
    return np.unpackbits(row[:, np.newaxis], axis=1).sum(axis=1, dtype=int)

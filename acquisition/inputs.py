"""The inputs of a campaign. Input i depends on the seed and on i alone."""

from dataclasses import dataclass

import numpy as np

FIXED = 0
_CAMPAIGN_STREAM, _PROFILING_STREAM = 0, 1


@dataclass(frozen=True)
class Inputs:
    """Fixed against random, or with no `fixed_plaintext`, random inputs for profiling."""

    seed: int
    key: bytes
    fixed_plaintext: bytes | None

    def columns(self, start: int, count: int) -> dict[str, np.ndarray]:
        """Return `group` (unless profiling), `plaintext` and `key` for a range of inputs."""
        stream = _PROFILING_STREAM if self.fixed_plaintext is None else _CAMPAIGN_STREAM
        # Philox turns each count into 32 bytes. NumPy keeps this raw output the same from
        # version to version, which it does not promise for Generator's methods.
        philox = np.random.Philox(key=np.array([self.seed, stream], np.uint64), counter=start)
        drawn = philox.random_raw(4 * count).astype("<u8").view(np.uint8).reshape(count, 32)
        plaintext = drawn[:, :16].copy()
        key = np.tile(np.frombuffer(self.key, np.uint8), (count, 1))
        if self.fixed_plaintext is None:
            return {"plaintext": plaintext, "key": key}
        group = drawn[:, 16] & np.uint8(1)
        plaintext[group == FIXED] = np.frombuffer(self.fixed_plaintext, np.uint8)
        return {"group": group, "plaintext": plaintext, "key": key}

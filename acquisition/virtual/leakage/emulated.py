"""The product's own firmware as the virtual bench's device."""

from functools import lru_cache

import numpy as np

from ....emulation.calls import Replay
from ....emulation.leakage_traces import require_same_path, tasks
from ....traces.threads import in_threads
from ...instruments import Request
from ..firmware import Firmware

# One code a bit just fits an 8-bit converter. Only loads of many registers ever stray further.
SWING = 96.0
PILOT_TRACES = 256

# An evaluation needs one firmware for its profile, for its campaign and to name instructions.
compiled_firmware = lru_cache(maxsize=2)(Firmware)


@lru_cache(maxsize=2)
def first_round(firmware: Firmware) -> Replay:
    """Return the call whose steps are the device's clock cycles."""
    return Replay(firmware.encryption(bytes(firmware.algorithm.key_bytes), 1), (), 0)


class EmulatedDevice:
    """Runs the whole cipher, and leaks for each instruction of its first round."""

    mask_bytes, swing = 0, SWING

    def __init__(
        self, firmware: Firmware, models: tuple[str, ...], seed: np.random.SeedSequence
    ) -> None:
        self._firmware, self.shares = firmware, firmware.cipher.live_shares
        self.description = f"emulated {firmware.name}, {' and '.join(models)} leakage"
        number = int(seed.generate_state(1, np.uint64)[0])
        key = bytes(firmware.algorithm.key_bytes)
        self._replay = Replay(firmware.encryption(key), models, number)
        self.n_cycles = first_round(firmware).program.n_steps
        self._known: dict[bytes, np.ndarray] = {}

        # The probe takes out most of the mean, as a coupling capacitor would.
        pilot, self._centres = slice(0, PILOT_TRACES), {}
        for masks in (True, False):
            done = self._replay.run(self._replay.random(pilot), pilot, self._window, masks=masks)
            mean = done.samples.mean(axis=0, dtype=np.float32)
            self._centres[masks] = np.rint(mean - np.minimum(mean, 128) / 8)
        self._n_run = PILOT_TRACES

    @property
    def _window(self) -> slice:
        return slice(0, self.n_cycles)

    def run(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        replay, count, masks = self._replay, len(request.plaintexts), not request.masks_off
        keys = self._round_keys(request.key)
        # As on the board, a cipher of two blocks gets the input twice, masked apart.
        values = {
            "plaintext": np.tile(request.plaintexts, self._firmware.cipher.blocks),
            "round_keys": np.broadcast_to(keys, (count, keys.shape[1])),
        }
        ciphertexts = np.empty_like(request.plaintexts)
        levels = np.empty((count, self.n_cycles), np.float32)

        def make(part: slice) -> None:
            own = {name: rows[part] for name, rows in values.items()}
            rows = slice(self._n_run + part.start, self._n_run + part.stop)
            done = replay.run(
                own, rows, self._window, masks=masks, outputs=replay.call.arguments[:1]
            )
            require_same_path(replay, done.left, rows.start)
            ciphertexts[part] = done.outputs[0][:, : ciphertexts.shape[1]]
            np.clip(done.samples - self._centres[masks], -SWING, SWING, out=levels[part])

        in_threads(make, tasks(replay, slice(0, count), self._window))
        self._n_run += count
        return ciphertexts, levels

    def _round_keys(self, key: np.ndarray) -> np.ndarray:
        if key.ndim == 2:
            return self._firmware.round_keys(key)
        if key.tobytes() not in self._known:
            self._known = {key.tobytes(): self._firmware.round_keys(key[np.newaxis])}
        return self._known[key.tobytes()]

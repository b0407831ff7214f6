"""The faults that the virtual bench can be told to have."""

import numpy as np

from .config import VirtualConfig


class Faults:
    """Draws the faults of one instrument."""

    def __init__(
        self, config: VirtualConfig | None = None, seed: np.random.SeedSequence | None = None
    ) -> None:
        self.config, self.random = config or VirtualConfig(), np.random.default_rng(seed)

    def strikes(self, chance: float) -> bool:
        return bool(chance) and self.random.random() < chance

    def among(self, chance: float, count: int) -> np.ndarray:
        """Return which of `count` events are struck."""
        return np.flatnonzero(self.random.random(count) < chance) if chance else np.empty(0, int)

    def loses_reply(self) -> bool:
        """Say whether the instrument stalls; raise if it hangs up."""
        if self.strikes(self.config.cut_connection):
            raise ConnectionError("the virtual bench cut the connection")
        return self.strikes(self.config.stall)

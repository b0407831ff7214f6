"""The link to a bench, which can be made again and must then find the bench as it was."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from ...errors import BenchError, InputError
from ...traces.conditions import differences
from ...traces.target import TargetRecord
from ...traces.traceset import Scale
from ..config import CaptureConfig
from ..drivers.config import ScopeConfig, TargetConfig
from ..drivers.opening import open_instruments
from ..instruments import Ability, LinkError, Scope, Segments, Settings, Target
from ..virtual_bench import VirtualBench

BATCH_BYTES = 16_000_000


class Connection:
    """`applied` and `described` are the scope's settings and the target, as first found.

    `is_awaited` says that the bench could not be reached, and that `on_outage` has been told.
    `has_answered` says that the last attempt reached both, whether or not the set-up then worked.
    """

    scope: Scope
    target: Target

    def __init__(
        self,
        scope: ScopeConfig,
        target: TargetConfig,
        on_outage: Callable[[str | None], object] | None = None,
    ) -> None:
        self._scope_config, self._target_config, self._on_outage = scope, target, on_outage
        self._open = ExitStack()
        self.is_open = self.is_awaited = self.has_answered = False
        self._flashed: set[str] = set()
        self.applied: Settings = {}
        self.described = TargetRecord()
        self._asked = self._granted = 0

    def open(self) -> None:
        """Connect, and set the scope up."""
        try:
            if self.described != TargetRecord():
                self._open_again()
            else:
                self.applied = self._connect(self._scope_config)
                self.described = _describe(self.target)
        except BaseException:
            self.close()
            raise
        self.is_open = True

    def close(self) -> None:
        self.is_open, self._asked = False, 0
        with suppress(BenchError):  # The link may be what failed.
            self._open.close()

    def set_segments(self, count: int) -> int:
        """Return how many segments the scope will take. It is asked only about a new number."""
        if count != self._asked:
            self._asked, self._granted = count, self.scope.set_segments(count)
        return self._granted

    def _connect(self, scope: ScopeConfig) -> Settings:
        self.close()
        opening = open_instruments(scope, self._target_config, self._flashed)
        self.has_answered, outage = False, None
        try:
            self.scope, self.target = self._open.enter_context(opening)
            self.has_answered = True
            return self.scope.set_up()
        except BenchError as error:
            # A scope that refuses a setting is there, and waiting would not change its mind.
            outage = str(error) if not self.has_answered or isinstance(error, LinkError) else None
            raise
        finally:
            if self._on_outage and (outage or self.is_awaited):
                self.is_awaited = outage is not None
                self._on_outage(outage)

    def _open_again(self) -> None:
        try:
            changed = differences(self.applied, self._connect(self._scope_config))
            # After a reboot, what the config leaves to the scope's knobs may be lost too.
            lost = {key: was for key, (was, _) in changed.items() if self._is_left_out(key)}
            if lost:
                with suppress(ValidationError):
                    restored = ScopeConfig(**self._scope_config.model_dump() | lost)
                    changed = differences(self.applied, self._connect(restored))
        except InputError as error:
            # The same config worked before, so it is the bench that has changed.
            raise BenchError(str(error)) from error
        for key, (was, now) in changed.items():
            raise BenchError(
                f"{self.scope.name} now has {key} {now}, where this campaign began with {was}. "
                "Set it back on the scope."
            )
        described = _describe(self.target)
        for key, (was, now) in differences(vars(self.described), vars(described)).items():
            raise BenchError(
                f"{self.target.name} now gives its {key} as '{now}', where this campaign began "
                f"with '{was}'. Start the same program on it again."
            )

    def _is_left_out(self, key: str) -> bool:
        return key in ScopeConfig.model_fields and getattr(self._scope_config, key) is None


@contextmanager
def connection_to(
    config: CaptureConfig,
    first_trace: int = 0,
    on_outage: Callable[[str | None], object] | None = None,
) -> Iterator[Connection]:
    """Yield a connection that is yet to be opened, and serve the virtual bench if there is one."""
    scope, target = config.scope, config.target
    with ExitStack() as stack:
        if config.virtual is not None:
            bench = stack.enter_context(VirtualBench(config, first_trace=first_trace))
            scope = scope.model_copy(update={"address": bench.scope_address})
            target = target.model_copy(update={"address": bench.target_address})
        yield stack.enter_context(closing(Connection(scope, target, on_outage)))


def _describe(target: Target) -> TargetRecord:
    hello = target.hello
    said = {"cipher": hello.cipher, "shares": int(hello.shares), "description": hello.description}
    return TargetRecord.read(said | {"modelled": Ability.MODELLED in hello.abilities})


@dataclass(frozen=True)
class SampleLayout:
    """What the samples of a trace mean."""

    n_samples: int
    dtype: np.dtype
    scale: Scale

    @classmethod
    def of(cls, segments: Segments) -> Self:
        return cls(segments.samples.shape[1], segments.samples.dtype, segments.scale)

    @property
    def most_in_batch(self) -> int:
        return BATCH_BYTES // (self.n_samples * self.dtype.itemsize)

    def change(self, before: "SampleLayout") -> str | None:
        """Name the first thing that differs from `before`."""
        for (name, was), now in zip(before._named().items(), self._named().values(), strict=True):
            if was != now:
                return f"{name} from {was} to {now}"
        return None

    def _named(self) -> dict[str, Any]:
        scale = {name.replace("_", " "): value for name, value in asdict(self.scale).items()}
        return {"trace length": self.n_samples, "sample type": self.dtype, **scale}

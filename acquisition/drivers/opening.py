"""Connects to the scope and the target that a config names."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ...errors import BenchError, InputError
from ...traces.traceset import Scale
from ..instruments import Hello, LinkError, Request, Scope, Segments, Settings, Target
from ..plugins import describe, load_class
from .chipwhisperer import (
    BoardPort,
    ChipWhispererBoard,
    ChipWhispererScope,
    firmware_digest,
    load_library,
)
from .config import ANY_USB, BOARD_KEYS, ScopeConfig, TargetConfig
from .picoscope import PicoScope, require_usable
from .simpleserial import SerialPort, SimpleSerialTarget, baud_rate
from .tcp_target import TcpTarget, split_address

BOARD = "chipwhisperer"
METHODS = {
    "scope": ("set_up", "set_segments", "arm", "has_finished", "read", "close"),
    "target": ("encrypt", "close"),
}
# No retry would cure these. Anything else is taken for a failure of the device or its link.
MISTAKES = (AttributeError, ImportError, KeyError, NameError, NotImplementedError, TypeError)


def load_driver(config: ScopeConfig | TargetConfig) -> type:
    """Return the class, if it has each method and applies each key that the config gives."""
    key = f"{config.section}.driver"
    driver = load_class(config.driver, key)
    if lacking := [name for name in METHODS[config.section] if not hasattr(driver, name)]:
        raise InputError(f"{key} is '{config.driver}', which lacks {', '.join(lacking)}. Add that.")
    taken = {"address", "options", *getattr(driver, "config_keys", ())}
    if why := config.refusal(taken | BOARD_KEYS if config.section == "target" else taken):
        raise InputError(f"{why} A class lists any others that it applies in `config_keys`.")
    return driver


class _OwnDriver:
    """Holds a class of the user's own to the interface that a campaign relies on."""

    def __init__(self, driver: type, config: ScopeConfig | TargetConfig) -> None:
        self._reference = config.driver
        self.name = f"the {config.section} {driver.__name__}"
        self._inner = self._call(driver, config.model_copy(deep=True))
        self.name = str(getattr(self._inner, "name", self.name))

    def close(self) -> None:
        with suppress(Exception):  # The link may be what failed.
            self._inner.close()

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (BenchError, InputError):
            raise
        except MISTAKES as error:
            raise InputError(f"{self._reference} raised {describe(error)}. Mend that.") from error
        except SystemExit as error:  # It would end the capture in silence, with any status.
            raise self._breach(f"it must raise an error, not {describe(error)}") from error
        except Exception as error:
            kind = LinkError if isinstance(error, ConnectionError | EOFError) else BenchError
            raise kind(f"{self.name} failed with {describe(error)}.") from error

    def _breach(self, rule: str) -> InputError:
        return InputError(f"{self._reference} does not follow the drivers' interface: {rule}.")


class OwnScope(_OwnDriver):
    _granted = 0

    def set_up(self) -> Settings:
        settings = self._call(self._inner.set_up)
        rule = "set_up must return a dict of strings and finite Python numbers"
        if not isinstance(settings, dict):
            raise self._breach(rule)
        plain: Settings = {"identity": self.name}
        for key, value in settings.items():
            try:
                plain |= json.loads(json.dumps({key: value}, allow_nan=False))
            except (TypeError, ValueError):
                raise self._breach(f"{rule}, but its {key!r} is {value!r}") from None
        return plain

    def set_segments(self, count: int) -> int:
        granted = self._call(self._inner.set_segments, count)
        if not (isinstance(granted, int | np.integer) and 1 <= granted <= count):
            raise self._breach(f"set_segments({count}) must return 1 to {count}, not {granted!r}")
        self._granted = int(granted)
        return self._granted

    def arm(self) -> None:
        self._call(self._inner.arm)

    def has_finished(self) -> bool:
        finished = self._call(self._inner.has_finished)
        if not isinstance(finished, int | np.bool_ | np.integer):
            raise self._breach(f"has_finished must return True or False, not {finished!r}")
        return bool(finished)

    def read(self) -> Segments:
        segments = self._call(self._inner.read)
        if not isinstance(segments, Segments):
            raise self._breach(f"read must return Segments, not {type(segments).__name__}")
        if rule := _broken_rule(segments, self._granted):
            raise self._breach(f"in the Segments that read returns, {rule}")
        if not segments.samples.size:
            raise BenchError(f"{self.name} returned no samples. Check its trigger and its window.")
        return segments


def _broken_rule(segments: Segments, granted: int) -> str | None:
    samples, scale, limits = segments.samples, segments.scale, segments.limits
    if not isinstance(samples, np.ndarray):
        return f"samples must be a NumPy array, not {type(samples).__name__}"
    # With more than one segment, a lost trigger can look like a transposed array.
    is_transposed = granted == 1 and samples.shape[1:] == (1,) and len(samples) > 1
    if samples.ndim != 2 or is_transposed:
        return f"samples must be segments x samples, here {granted} x N, not {samples.shape}"
    if samples.dtype.kind not in "iuf":
        return f"samples must be real numbers, not {samples.dtype}"
    if not (
        isinstance(scale, Scale)
        and _are_finite(scale.gain, scale.offset, scale.sample_interval or 0)
        and scale.gain
    ):
        return f"scale must be a Scale of numbers, with a gain other than 0, not {scale!r}"
    if not isinstance(segments.converter_bits, int | np.integer):
        return f"converter_bits must be an integer, not {segments.converter_bits!r}"
    if not (np.shape(limits) == (2,) and _are_finite(*limits) and limits[0] < limits[1]):
        return f"limits must be the lowest and highest code, as in (-128, 127), not {limits!r}"
    return None


def _are_finite(*values: Any) -> bool:
    return all(isinstance(value, Real) and math.isfinite(value) for value in values)


class OwnTarget(_OwnDriver):
    def __init__(self, driver: type, config: TargetConfig) -> None:
        super().__init__(driver, config)
        hello = getattr(self._inner, "hello", None)
        if not (isinstance(hello, Hello) and hello.max_inputs >= 1):
            self.close()
            raise self._breach("`hello` must be a Hello, with max_inputs of 1 or more")
        self.hello = hello

    def encrypt(self, request: Request) -> np.ndarray:
        # A cipher that works in place would otherwise overwrite the inputs that are stored.
        arrays = {name: value for name, value in vars(request).items() if hasattr(value, "copy")}
        copy = replace(request, **{name: value.copy() for name, value in arrays.items()})
        outputs = self._call(self._inner.encrypt, copy)
        if not (isinstance(outputs, np.ndarray) and (outputs.ndim, outputs.dtype) == (2, np.uint8)):
            raise self._breach("encrypt must return an array of uint8, inputs x bytes")
        if len(outputs) != len(request.plaintexts):
            raise BenchError(
                f"{self.name} answered {len(request.plaintexts):,} inputs with {len(outputs):,} "
                "outputs. Check the target's program."
            )
        return outputs.copy()


@contextmanager
def open_instruments(
    scope: ScopeConfig, target: TargetConfig, flashed: set[str] | None = None
) -> Iterator[tuple[Scope, Target]]:
    """Yield the two, connected, and close them afterwards.

    A mistake in the config is an InputError, raised before either instrument is touched if it
    can be told by then. `target.firmware` is put in `flashed` once it is on the chip, even if
    connecting then fails, and is not written while it is there: flash memory wears out.
    """
    flashed = set() if flashed is None else flashed
    _require_addresses(scope, target)
    _require_compatible(scope, target)
    own_scope = load_driver(scope) if scope.names_a_class else None
    own_target = load_driver(target) if target.names_a_class else None
    with ExitStack() as stack:
        scope_board, target_board = _open_boards(scope, target, stack, flashed)
        recorder = OwnScope(own_scope, scope) if own_scope else _open_scope(scope, scope_board)
        stack.callback(recorder.close)
        device = (
            OwnTarget(own_target, target)
            if own_target
            else _open_target(target, target_board, stack)
        )
        stack.callback(device.close)
        yield recorder, device


def _require_addresses(scope: ScopeConfig, target: TargetConfig) -> None:
    """A class of the user's own may need none."""
    places = {} if scope.names_a_class else {"scope.address": scope.address}
    if target.driver == "simpleserial":
        places["target.port"] = target.port
    elif not target.names_a_class:
        places["target.address"] = target.address
    if empty := [key for key, place in places.items() if not place.strip()]:
        on_usb = {scope.driver, target.driver} & {BOARD, "picoscope"}
        other_way = (
            f"with a serial number, or '{ANY_USB}' if only one such device is plugged in"
            if on_usb
            else "or add a [virtual] section to use the modelled one"
        )
        raise InputError(
            f"the config has no {' and no '.join(empty)}. Fill in where your bench is, {other_way}."
        )
    if scope.driver == "lecroy":
        from .visa import resource_name  # Only a LeCroy pays for importing pyvisa.

        # That would name a device file, under a key that is not marked as naming a path.
        if resource_name(scope.address).upper().startswith("ASRL"):
            raise InputError(f"scope.address is '{scope.address}'. A LeCroy needs its LAN port.")
    if target.driver == "tcp":
        split_address(target.address)


def _require_compatible(scope: ScopeConfig, target: TargetConfig) -> None:
    if BOARD in (scope.driver, target.driver):
        load_library()
    elif idle := sorted(BOARD_KEYS.intersection(target.given_keys())):
        raise InputError(
            f"target.{idle[0]} is applied by a ChipWhisperer, and the bench has none. Remove that "
            f"key, or set scope.driver or target.driver to '{BOARD}'."
        )
    if scope.driver == "picoscope":
        require_usable(scope)
    if scope.driver == BOARD and scope.clock_source == "target" and target.clock is None:
        raise InputError("scope.clock_source is 'target'. Give its frequency in target.clock.")
    if _shared_address(scope, target) and scope.trigger_source in ("TIO1", "TIO2"):
        raise InputError(
            f"scope.trigger_source is {scope.trigger_source}, which carries the target's serial "
            "line. Wire the trigger to TIO3 or TIO4."
        )


def _shared_address(scope: ScopeConfig, target: TargetConfig) -> str | None:
    """Return the address of the ChipWhisperer that is both scope and serial port, if one is."""
    serials = {scope.address.strip(), target.address.strip()} - {ANY_USB}
    if scope.driver == target.driver == BOARD and len(serials) < 2:
        return next(iter(serials), ANY_USB)
    return None


def _open_boards(
    scope: ScopeConfig, target: TargetConfig, stack: ExitStack, flashed: set[str]
) -> tuple[ChipWhispererBoard | None, ChipWhispererBoard | None]:
    """Return the scope's ChipWhisperer and the target's, with the target clocked and running."""
    digest = firmware_digest(target) if target.firmware else ""
    shared = _shared_address(scope, target)

    def connect(address: str, records: ScopeConfig | None) -> ChipWhispererBoard:
        board = stack.enter_context(closing(ChipWhispererBoard(address.strip())))
        board.start_clocks(target.clock, records)
        return board

    if shared:
        target_board = scope_board = connect(shared, scope)
    else:
        # The target's comes first, since the other may follow its clock.
        target_board = connect(target.address, None) if target.driver == BOARD else None
        scope_board = connect(scope.address, scope) if scope.driver == BOARD else None
    host = target_board or scope_board
    # A target with its own link and clock, such as one on TCP, is left alone.
    if host and (target_board or digest or (target.clock and scope.clock_source != "target")):
        if digest and target.firmware not in flashed:
            host.flash(target)
            flashed.add(target.firmware)
        host.firmware = digest
        host.restart_target()
    return scope_board, target_board


def _open_scope(config: ScopeConfig, board: ChipWhispererBoard | None) -> Scope:
    if board is not None:
        return ChipWhispererScope(config, board)
    if config.driver == "picoscope":
        return PicoScope(config)
    from .lecroy import LeCroy

    return LeCroy(config)


def _open_target(
    config: TargetConfig, board: ChipWhispererBoard | None, stack: ExitStack
) -> Target:
    if config.driver == "tcp":
        return TcpTarget(config)
    if board is None:
        port = SerialPort(config.port.strip(), baud_rate(config), config.timeout)
        return SimpleSerialTarget(config, stack.enter_context(closing(port)))
    remark = f", on {board.name} at {board.clock / 1e6:.6g} MHz"
    remark += f", firmware SHA-256 {board.firmware}" if board.firmware else ""
    return SimpleSerialTarget(config, BoardPort(board, baud_rate(config)), remark)

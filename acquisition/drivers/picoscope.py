"""A PicoScope in rapid-block mode: a segment for each trigger. It has not been run on hardware."""

import ctypes
import math
import time
from bisect import bisect_left
from collections.abc import Mapping
from ctypes import byref, c_double, c_int16, create_string_buffer
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import BenchError, InputError, require_extra
from ...traces.traceset import Scale
from ..instruments import LinkError, Segments, Settings, wait_for_last_trigger
from .config import ANY_USB, ScopeConfig

# A range's code is its place here, in each series.
RANGES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0)
DIRECTIONS = {"rising": 2, "falling": 3}
EXTERNAL, EXTERNAL_VOLTS, EXTERNAL_CODE = 4, 5.0, 32_767

# Each step's C function, without the series' name, and its arguments in order.
CALLS = {
    "open": "OpenUnit handle_out serial",
    "power": "ChangePowerSource handle source",
    "info": "GetUnitInfo handle text length needed line",
    "top_code": "MaximumValue handle top",
    "channel_on": "SetChannel handle channel one coupling range offset",
    "channel_off": "SetChannel handle channel zero one range zero",
    "trigger": "SetSimpleTrigger handle one source threshold direction delay never",
    "segments": "MemorySegments handle count room",
    "captures": "SetNoOfCaptures handle count",
    "timebase": "GetTimebase2 handle timebase samples nanoseconds room zero",
    "run": "RunBlock handle before after timebase null zero null null",
    "ready": "IsReady handle ready",
    "captured": "GetNoOfCaptures handle count",
    "buffer": "SetDataBuffer handle channel buffer samples segment zero",
    "values": "GetValuesBulk handle samples zero last one zero overflow",
    "stop": "Stop handle",
    "close": "CloseUnit handle",
}
# Arguments that never change. `never` turns the automatic trigger off.
CONSTANTS = {"zero": 0, "one": 1, "never": 0, "null": None, "int16": 1, "raw": 0x8000_0000}

_OVERSAMPLING = {
    "timebase": "GetTimebase2 handle timebase samples nanoseconds one room zero",
    "run": "RunBlock handle before after timebase one null zero null null",
}
_FLEXIBLE = {"open": "OpenUnit handle_out serial resolution"}
_STAMPED = {"stamps": "GetTriggerInfoBulk handle records zero last"}

OK = "PICO_OK"
# The unit has opened, and waits to be told to go on with the power that it has.
POWER_QUESTIONS = ("PICO_POWER_SUPPLY_NOT_CONNECTED", "PICO_USB3_0_DEVICE_NON_USB3_0_PORT")
REFUSALS = ("INVALID", "OUT_OF_RANGE", "NOT_SUPPORTED", "TOO_MANY", "PICO_DELAY")
VARIANT, SERIAL, DRIVER_VERSION = 3, 4, 0
LOGIC_RANGE, LOGIC_LEVEL = 5.0, 1.5
TIMEBASES = 2**30  # Every series has this many.
CLEAR_BUFFERS, ADD_BUFFER = 1, 2
COUNTER_BITS = 48  # Of a time stamp, in every series.
NO_SUCH_TIMEBASE = ("PICO_INVALID_TIMEBASE", "PICO_INVALID_NUMBER_CHANNELS_FOR_RESOLUTION")


def _stamp_record(size: int) -> np.dtype:
    """The drivers' records open with a status, and close with a count of sample intervals."""
    layout = {"names": ["status", "counter"], "formats": ["<u4", "<u8"], "offsets": [0, size - 8]}
    return np.dtype({**layout, "itemsize": size})  # pyright: ignore[reportCallIssue, reportArgumentType]


@dataclass(frozen=True)
class PicoSeries:
    """`calls` replace those of CALLS. The first of `resolutions` (bits: code) is the default."""

    calls: Mapping[str, str]
    channels: int = 4
    has_external: bool = False
    resolutions: Mapping[int, int] = field(default_factory=lambda: {8: 0})
    couplings: Mapping[str, int] = field(default_factory=lambda: {"A1M": 0, "D1M": 1})
    top_code: int | None = None  # Where the driver cannot be asked.
    stamp_record: np.dtype | None = None
    count_type: type = ctypes.c_uint32
    time_type: type = ctypes.c_float


SERIES = {
    "ps2000a": PicoSeries(_OVERSAMPLING, has_external=True),
    "ps3000a": PicoSeries(
        _OVERSAMPLING | _STAMPED, has_external=True, stamp_record=_stamp_record(32)
    ),
    "ps4000a": PicoSeries({}, channels=8, resolutions={12: 0}),
    "ps5000a": PicoSeries(
        _FLEXIBLE | _STAMPED,
        has_external=True,
        resolutions={8: 0, 12: 1, 14: 2, 15: 3, 16: 4},
        stamp_record=_stamp_record(32),
    ),
    "ps6000": PicoSeries(
        {
            **_OVERSAMPLING,
            "channel_on": "SetChannel handle channel one coupling range offset zero",
            "channel_off": "SetChannel handle channel zero one range zero zero",
            "buffer": "SetDataBufferBulk handle channel buffer samples segment zero",
        },
        couplings={"A1M": 0, "D1M": 1, "D50": 2},
        top_code=32_512,
    ),
    "ps6000a": PicoSeries(
        {
            **_FLEXIBLE,
            "top_code": "GetAdcLimits handle resolution bottom top",
            "channel_on": "SetChannelOn handle channel coupling range offset zero",
            "channel_off": "SetChannelOff handle channel",
            "timebase": "GetTimebase handle timebase samples nanoseconds room zero",
            "run": "RunBlock handle before after timebase busy zero null null",
            "buffer": "SetDataBuffer handle channel buffer samples int16 segment raw action",
            "values": "GetValuesBulk handle zero samples zero last one raw overflow",
            "stamps": "GetTriggerInfo handle records zero count",
        },
        channels=8,
        resolutions={8: 0, 10: 10, 12: 1},
        couplings={"A1M": 0, "D1M": 1, "D50": 50},
        stamp_record=_stamp_record(48),
        count_type=ctypes.c_uint64,
        time_type=ctypes.c_double,
    ),
}


def require_usable(config: ScopeConfig) -> None:
    """Refuse what can be told from the config alone. A PicoScope keeps no settings of its own."""
    needed = ("series", "range_volts", "sample_rate", "samples", "trigger_source")
    if missing := [f"scope.{key}" for key in needed if getattr(config, key) is None]:
        raise InputError(f"a PicoScope needs {', '.join(missing)}. Fill in what the config lacks.")
    series = SERIES[str(config.series)]
    channels = range(1, series.channels + 1)
    choices = {
        "channel": channels,
        "coupling": series.couplings,
        "resolution": series.resolutions,
        "trigger_source": [f"C{each}" for each in channels] + ["EX"] * series.has_external,
    }
    for key, allowed in choices.items():
        if (value := getattr(config, key)) is not None and value not in allowed:
            raise InputError(
                f"scope.{key} is {value}, which the driver of the {config.series} series cannot "
                f"apply. Choose from {', '.join(map(str, allowed))}."
            )
    if (config.range_volts or 0) > RANGES[-1]:
        raise InputError(f"no PicoScope has a scope.range_volts above {RANGES[-1]:g}. Lower it.")


class PicoUnit:
    """Opens the device, calls its series' C functions by the steps' names, and reads the status."""

    def __init__(self, config: ScopeConfig) -> None:
        self._prefix, address = str(config.series), config.address.strip()
        self.series = SERIES[self._prefix]
        self.bits = config.resolution or next(iter(self.series.resolutions))
        self.name = f"the PicoScope '{address}'"
        self._library = _load(self._prefix)
        self._calls = {step: text.split() for step, text in {**CALLS, **self.series.calls}.items()}
        self._handle = c_int16()
        resolution = self.series.resolutions[self.bits]
        self._given = {**CONSTANTS, "handle": self._handle, "resolution": resolution}
        serial = None if address == ANY_USB else address.encode()
        status = self.attempt("open", handle_out=byref(self._handle), serial=serial)
        if status in POWER_QUESTIONS:
            status = self.attempt("power", source=self._library.PICO_STATUS[status])
        if status != OK:
            self.close()
            raise BenchError(
                f"cannot open {self.name} with the driver {self._prefix}: {status}. Check "
                "scope.address, scope.series, scope.resolution and the cable, and that no other "
                "program has it open."
            )

    def attempt(self, step: str, **arguments: Any) -> str:
        """Return the status's name. Arguments that this series does not have are left out."""
        function, *names = self._calls[step]
        values = self._given | arguments
        status = getattr(self._library, self._prefix + function)(*(values[name] for name in names))
        return self._library.PICO_STATUS_LOOKUP.get(status, f"status {status:#x}")

    def call(self, step: str, keys: str = "", **arguments: Any) -> None:
        """`keys` are the config keys to blame if the driver refuses a value."""
        self.require(self.attempt(step, **arguments), step, keys)

    def require(self, status: str, step: str, keys: str = "") -> None:
        if status == OK:
            return
        function = self._prefix + self._calls[step][0]
        if keys and "HANDLE" not in status and any(word in status for word in REFUSALS):
            raise InputError(f"{self.name} refused {function} with {status}. Check {keys}.")
        raise LinkError(
            f"{self.name} failed in {function} with {status}. Check its USB cable and its supply."
        )

    def identity(self) -> str:
        lines = []
        for line in (VARIANT, SERIAL, DRIVER_VERSION):
            text = create_string_buffer(256)
            self.call("info", text=text, length=len(text), needed=byref(c_int16()), line=line)
            lines.append(text.value.decode(errors="replace"))
        return ",".join(["Pico Technology", *lines])

    def close(self) -> None:
        if self._handle.value > 0:
            self.attempt("stop")
            self.attempt("close")
            self._handle.value = 0


def _load(series: str) -> Any:
    try:
        return getattr(require_extra(f"picosdk.{series}", "picoscope"), series)
    except (OSError, AttributeError) as error:  # No C library, or one that lacks a function.
        raise InputError(
            f"picosdk cannot load the C library {series}: {error}. "
            "Install the current PicoSDK from Pico Technology."
        ) from error


class PicoScope:
    """Opens the device, for a config that has passed `require_usable`."""

    def __init__(self, config: ScopeConfig) -> None:
        self._config, self._unit = config, PicoUnit(config)
        self.name = self._unit.name
        self._channel, self._samples = config.channel - 1, config.samples or 0
        self._range = _range_for(config.range_volts or 0)
        self._offset = config.offset or 0.0
        self._segments, self._armed = 1, False

    def set_up(self) -> Settings:
        config, unit = self._config, self._unit
        self._stop()
        self._top = unit.series.top_code or self._ask_top_code()
        # Each open channel costs memory and sample rate. Those that a model lacks are refused.
        for channel in range(unit.series.channels):
            unit.attempt("channel_off", channel=channel, range=RANGES.index(LOGIC_RANGE))
        coupling = config.coupling or "D1M"
        keys = "scope.channel, scope.range_volts, scope.offset and scope.coupling"
        self._open_channel(self._channel, coupling, self._range, self._offset, keys)
        trigger = self._set_up_trigger()
        self._divide_memory(1)
        self._timebase, self._interval = self._choose_timebase(1 / (config.sample_rate or 1))
        return {
            "identity": unit.identity(),
            "series": str(config.series),
            "channel": config.channel,
            "coupling": coupling,
            "range_volts": self._range,
            "offset": self._offset,
            "resolution": unit.bits,
            "sample_rate": 1 / self._interval,
            "samples": self._samples,
            "presamples": config.presamples or 0,
            "skip_samples": config.skip_samples or 0,
            **trigger,
        }

    def set_segments(self, count: int) -> int:
        self._stop()
        if not self._fits(count):
            count = 1 + bisect_left(range(2, count), True, key=lambda n: not self._fits(n))
        self._divide_memory(count)
        return count

    def arm(self) -> None:
        self._stop()
        before = self._config.presamples or 0
        self._unit.call(
            "run",
            before=before,
            after=self._samples - before,
            timebase=self._timebase,
            busy=byref(c_double()),
        )
        self._armed = True
        time.sleep(before * self._interval)  # It is deaf to triggers until it has these.

    def has_finished(self) -> bool:
        ready = c_int16()
        if self._armed:
            self._unit.call("ready", ready=byref(ready))
        return bool(ready.value)

    def read(self) -> Segments:
        wait_for_last_trigger(self, self._config.timeout)
        codes, times = self._fetch(), self._trigger_times()
        self._stop()
        # Codes fill 16 bits from the top, whatever the converter has.
        shift = 16 - self._config.bits
        step = 1 << (16 - self._unit.bits)
        edge = (self._top // step * step) >> shift
        return Segments(
            samples=(codes >> shift).astype(f"int{self._config.bits}", copy=False),
            scale=Scale(self._interval, self._range / self._top * (1 << shift), self._offset),
            converter_bits=self._unit.bits,
            limits=(-edge, edge),
            trigger_times=times,
        )

    def close(self) -> None:
        self._unit.close()

    def _stop(self) -> None:
        self._armed = False
        self._unit.call("stop")

    def _ask_top_code(self) -> int:
        top = c_int16()
        self._unit.call("top_code", bottom=byref(c_int16()), top=byref(top))
        return top.value

    def _open_channel(
        self, channel: int, coupling: str, volts: float, offset: float, keys: str
    ) -> None:
        code, span = self._unit.series.couplings[coupling], RANGES.index(volts)
        self._unit.call(
            "channel_on", keys, channel=channel, coupling=code, range=span, offset=offset
        )

    def _set_up_trigger(self) -> Settings:
        config = self._config
        name, slope = str(config.trigger_source), config.trigger_slope or "rising"
        level = LOGIC_LEVEL if config.trigger_level is None else config.trigger_level
        if name == "EX":
            source, volts, top, offset = EXTERNAL, EXTERNAL_VOLTS, EXTERNAL_CODE, 0.0
        elif (source := int(name[1:]) - 1) == self._channel:
            volts, top, offset = self._range, self._top, self._offset
        else:
            volts, top, offset = _range_for(max(LOGIC_RANGE, 2 * abs(level))), self._top, 0.0
            self._open_channel(source, "D1M", volts, 0.0, "scope.trigger_source")
        # ctypes would wrap a larger number round, without a word.
        if abs(threshold := round((level + offset) / volts * top)) >= top:
            raise InputError(
                f"scope.trigger_level is {level:g} V, outside the range of {name} "
                f"({-volts - offset:g} to {volts - offset:g} V). Choose a level inside it."
            )
        self._unit.call(
            "trigger",
            "scope.trigger_source, scope.trigger_level and scope.skip_samples",
            source=source,
            threshold=threshold,
            direction=DIRECTIONS[slope],
            delay=config.skip_samples or 0,
        )
        applied = threshold / top * volts - offset
        return {"trigger_source": name, "trigger_level": applied, "trigger_slope": slope}

    def _choose_timebase(self, wanted: float) -> tuple[int, float]:
        """Ask the driver: the formula differs by model, resolution and number of channels."""

        def interval(timebase: int) -> float:
            status, seconds = self._try_timebase(timebase)
            if status in NO_SUCH_TIMEBASE:
                return 0.0
            self._unit.require(status, "timebase", "scope.samples and scope.sample_rate")
            return seconds

        high = 1
        while high < TIMEBASES and interval(high) < wanted:
            high *= 2
        slower = bisect_left(range(high), wanted, key=interval)
        near = {each: interval(each) for each in (max(0, slower - 1), slower)}
        if not (valid := {each: seconds for each, seconds in near.items() if seconds}):
            raise InputError(
                f"{self.name} has no time base for these settings. Lower scope.resolution, or "
                "free a channel by triggering on EX."
            )
        return min(valid.items(), key=lambda pair: abs(math.log(pair[1] / wanted)))

    def _try_timebase(self, timebase: int) -> tuple[str, float]:
        series = self._unit.series
        nanoseconds, room = series.time_type(), series.count_type()
        status = self._unit.attempt(
            "timebase",
            timebase=timebase,
            samples=self._samples,
            nanoseconds=byref(nanoseconds),
            room=byref(room),
        )
        if status == OK and room.value < self._samples:
            status = "PICO_TOO_MANY_SAMPLES"
        return status, float(f"{nanoseconds.value * 1e-9:.7g}")

    def _fits(self, count: int) -> bool:
        room = byref(self._unit.series.count_type())
        divided = self._unit.attempt("segments", count=count, room=room) == OK
        return divided and self._try_timebase(self._timebase)[0] == OK

    def _divide_memory(self, count: int) -> None:
        self._unit.call("segments", count=count, room=byref(self._unit.series.count_type()))
        self._unit.call("captures", count=count)
        self._segments = count

    def _fetch(self) -> np.ndarray:
        unit, count = self._unit, self._segments
        # A new array each time holds no earlier batch. The driver keeps its address, so we keep it.
        codes = self._buffer = np.zeros((count, self._samples), np.int16)
        for segment, row in enumerate(codes):
            unit.call(
                "buffer",
                channel=self._channel,
                buffer=row.ctypes.data,
                samples=self._samples,
                segment=segment,
                action=ADD_BUFFER if segment else CLEAR_BUFFERS | ADD_BUFFER,
            )
        samples, captured = unit.series.count_type(self._samples), unit.series.count_type(count)
        unit.call("values", samples=byref(samples), last=count - 1, overflow=(c_int16 * count)())
        if count > 1:  # A single capture is not in rapid-block mode.
            unit.call("captured", count=byref(captured))
        if (captured.value, samples.value) != codes.shape:
            raise BenchError(
                f"{self.name} delivered {captured.value:,} segments of {samples.value:,} samples, "
                f"not {count:,} of {self._samples:,}. Check its USB cable and its supply."
            )
        return codes

    def _trigger_times(self) -> np.ndarray | None:
        record, count = self._unit.series.stamp_record, self._segments
        if record is None or count == 1:
            return None
        records = np.zeros(count, record)
        status = self._unit.attempt(
            "stamps", records=records.ctypes.data, last=count - 1, count=count
        )
        gaps = np.diff(records["counter"]) & np.uint64((1 << COUNTER_BITS) - 1)
        # Older models have no stamps. Only the first record may say that the counter restarted.
        if status != OK or records["status"][1:].any() or not gaps.all():
            return None
        return np.concatenate([[0], np.cumsum(gaps * self._interval)])


def _range_for(volts: float) -> float:
    return next((each for each in RANGES if each >= volts), RANGES[-1])

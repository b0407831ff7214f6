"""LeCroy WaveRunner in sequence mode. It has not been run on hardware."""

import re
import time
from typing import Any

import numpy as np

from ...errors import BenchError, InputError
from ...runtime import threads
from ...traces.formats import wavedesc
from ..instruments import LinkError, Segments, Settings, missed_trigger
from .config import ScopeConfig
from .visa import VisaLink

NEW_ACQUISITION = 1  # A bit of INR, which reading clears.
LONGEST_WAIT = 1.0  # Seconds for which one WAIT makes the scope deaf to commands.
LONGEST_REPLY = 1 << 30
TERMINATOR_ROOM = 16

HORIZONTAL = "app.Acquisition.Horizontal"
SLOPES = {"rising": "POS", "falling": "NEG"}
COMMAND_ERRORS = {
    1: "unknown command",
    2: "no such channel",
    3: "bad number",
    4: "bad suffix",
    5: "bad keyword",
    6: "bad string",
}
_NUMBER = re.compile(r"(?:^|\s)([-+]?(?:\d+\.?\d*|\.\d+)(?:E[-+]?\d{1,2})?)\s*[A-Z/]*$", re.I)


class LeCroy:
    """Connects; nothing is sent before `set_up`."""

    def __init__(self, config: ScopeConfig) -> None:
        self._config, self._channel = config, f"C{config.channel}"
        self._wait = min(LONGEST_WAIT, config.timeout)
        self._link = VisaLink(config.address, config.timeout + self._wait)
        self.name = self._link.name
        self._finished = False

    def set_up(self) -> Settings:
        config = self._config
        identity = self._link.query("*IDN?").removeprefix("*IDN ")
        if "LECROY" not in identity.upper() or identity.startswith("WARNING"):
            raise BenchError(
                f"{self.name} answers '{identity[:100]}' when asked what it is. Check that it is "
                "a LeCroy, and that its remote setting matches the protocol in scope.address."
            )
        self._number("CMR?")  # Clears an error that an earlier user left.
        width = "BYTE" if config.bits == 8 else "WORD"
        for command in ("CHDR OFF", "TRMD STOP", "SEQ OFF", f"CFMT DEF9,{width},BIN", "CORD LO"):
            self._command(command)
        # WFSU outlives a connection, and would thin out or cut every waveform.
        self._command("WFSU SP,0,NP,0,FP,0,SN,0")
        return {"identity": identity, **self._set_up_window(), **self._set_up_trigger()}

    def set_segments(self, count: int) -> int:
        if count == 1:  # A sequence has two segments or more.
            self._command("SEQ OFF")
            return 1
        self._command(f"SEQ ON,{count}")
        reply = self._link.query("SEQ?")
        if not (granted := re.search(r"\bON,\s*([1-9]\d*)", reply)):
            raise self._unexpected("SEQ?", reply)
        return int(granted[1])

    def arm(self) -> None:
        # From here on, the bit in INR can only stand for this acquisition.
        self._number("TRMD STOP;INR?")
        self._finished = False
        self._number("TRMD SINGLE;*OPC?")

    def has_finished(self) -> bool:
        return self._poll("INR?")

    def read(self) -> Segments:
        deadline = time.monotonic() + self._config.timeout
        # WAIT also returns when its time is up, and WF? would then send the batch before.
        while not self._poll(f"WAIT {self._wait:g};INR?"):
            if time.monotonic() >= deadline:
                raise BenchError(missed_trigger(self.name, self._config.timeout))
        try:
            return self._fetch()
        except InputError as error:
            raise LinkError(str(error)) from error  # The rest of the reply may still come.

    def close(self) -> None:
        self._link.close()

    def _set_up_window(self) -> Settings:
        config, channel = self._config, self._channel
        # The coupling limits the range, the range the offset, and the time base the delay.
        numbers = {
            "volts_per_division": f"{channel}:VDIV",
            "offset": f"{channel}:OFST",
            "seconds_per_division": "TDIV",
            "trigger_delay": "TRDL",
        }
        self._command(f"{channel}:TRA ON")
        if config.coupling is not None:
            self._command(f"{channel}:CPL {config.coupling}", "coupling")
        for key, header in numbers.items():
            if (value := getattr(config, key)) is not None:
                self._command(f"{header} {value:.9G}", key)
        applied: Settings = {"channel": config.channel, "coupling": self._word(f"{channel}:CPL?")}
        if config.sample_rate is not None:
            rate = f"{HORIZONTAL}.SampleRate"
            self._command(f"VBS '{HORIZONTAL}.Maximize = \"FixedSampleRate\"'", "sample_rate")
            self._command(f"VBS '{rate} = {config.sample_rate:.9G}'", "sample_rate")
            applied["sample_rate"] = self._number(f"VBS? 'return = {rate}'")
        return applied | {key: self._number(f"{header}?") for key, header in numbers.items()}

    def _set_up_trigger(self) -> Settings:
        config = self._config
        if config.trigger_source is not None:
            self._command(f"TRSE EDGE,SR,{config.trigger_source},HT,OFF", "trigger_source")
        trigger = self._link.query("TRSE?")
        named = re.search(r"\bSR,\s*(C\d|EX\d*)\b", trigger)
        if not named:
            if config.trigger_level is None and config.trigger_slope is None:
                return {"trigger": trigger}
            raise BenchError(
                f"{self.name} triggers on '{trigger}', which has no level or slope to set. "
                "Name the trigger's input in scope.trigger_source."
            )
        source = named[1]
        if config.trigger_level is not None:
            self._command(f"{source}:TRLV {config.trigger_level:.9G}", "trigger_level")
        if config.trigger_slope is not None:
            self._command(f"{source}:TRSL {SLOPES[config.trigger_slope]}", "trigger_slope")
        slope = self._word(f"{source}:TRSL?")
        return {
            "trigger": trigger,
            "trigger_source": source,
            "trigger_level": self._number(f"{source}:TRLV?"),
            "trigger_slope": {word: name for name, word in SLOPES.items()}.get(slope, slope),
        }

    def _fetch(self) -> Segments:
        source = f"the waveform from {self.name}"
        self._link.write(f"{self._channel}:WF? ALL")
        # The descriptor gives the length, so newlines and `#0` blocks need no care.
        block = bytes(self._link.read(wavedesc.DESCRIPTOR_BYTES))
        if len(block) == wavedesc.DESCRIPTOR_BYTES and (start := block.find(wavedesc.MARK)) > 0:
            block += self._link.read(start)
        descriptor = wavedesc.parse_descriptor(block, source)
        if descriptor.size > LONGEST_REPLY:
            raise LinkError(
                f"{source} announces {descriptor.size:,} bytes, which is too much to hold. "
                "Lower scope.seconds_per_division or scope.sample_rate."
            )
        room = threads.empty((descriptor.size + TERMINATOR_ROOM,), np.dtype(np.uint8)).data
        room[: len(block)] = block
        size = len(block) + self._link.read_into(room[len(block) :], descriptor.size - len(block))
        whole: Any = room[:size].toreadonly()
        # A reply that is one byte short would otherwise pass its newline off as a sample.
        if size - (whole[-1:] == b"\n") - descriptor.size not in (0, 1):
            raise LinkError(
                f"{source} does not have the {descriptor.size:,} bytes that it announces. "
                "Check the cable, and that no other program is using the scope."
            )
        if descriptor.sweeps > 1:
            raise BenchError(
                f"{source} combines {descriptor.sweeps:,} sweeps, and so mixes different inputs. "
                f"Turn off averaging on {self._channel}."
            )
        times = wavedesc.read_trigger_times(whole, descriptor, source)
        return Segments(
            samples=wavedesc.read_segments(whole, descriptor, source),
            scale=descriptor.scale,
            converter_bits=descriptor.converter_bits,
            limits=_limits(descriptor),
            trigger_times=None if times is None else times[:, 0],
        )

    def _poll(self, query: str) -> bool:
        self._finished = self._finished or bool(int(self._number(query)) & NEW_ACQUISITION)
        return self._finished

    def _command(self, command: str, key: str | None = None) -> None:
        self._link.write(command)
        if code := int(self._number("CMR?")):
            fix = f"scope.{key}" if key else "scope.channel, and that the model has this command"
            cause = COMMAND_ERRORS.get(code, "command error")
            raise BenchError(f"{self.name} refused '{command}': {cause} (CMR {code}). Check {fix}.")

    def _number(self, query: str) -> float:
        reply = self._link.query(query)
        if not (number := _NUMBER.search(reply)):
            raise self._unexpected(query, reply)
        return float(number[1])

    def _word(self, query: str) -> str:
        return self._link.query(query).rpartition(" ")[2]

    def _unexpected(self, query: str, reply: str) -> LinkError:
        return LinkError(
            f"{self.name} answered '{query}' with '{reply[:100]}'. "
            "Check that it has sequence mode, and that no other program is using it."
        )


def _limits(descriptor: wavedesc.WaveDescriptor) -> tuple[float, float]:
    """Return the screen's edges, or an 8-bit converter's end codes if those come first."""
    bounds = np.iinfo(descriptor.dtype.name)
    step = 1 << (bounds.bits - 8)
    bottom, top = descriptor.grid
    return max(bounds.min, bottom), min(bounds.max + 1 - step, top)

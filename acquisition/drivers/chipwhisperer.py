"""A ChipWhisperer Nano, Lite, Pro or Husky, as a scope and as the link to a target.

It has not been run on hardware.
"""

import hashlib
import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import BenchError, InputError, require_extra
from ...traces.traceset import Scale
from ..instruments import LinkError, Segments, Settings, wait_for_last_trigger
from .config import ANY_USB, ScopeConfig, TargetConfig
from .simpleserial import POLL_SECONDS

DEFAULT_CLOCK = 7.37e6  # The maker's programs are built for it.
CLOCK_TOLERANCE = 0.02  # Beyond this, a target's serial port may fail.
SETTLE_SECONDS = 0.25  # For a clock to lock and be counted, or for a target to start.
FASTEST_SAMPLING = {"Nano": 20e6, "Lite": 105e6, "Pro": 105e6, "Husky": 200e6, "Plus": 250e6}
PROGRAMMERS = {
    "stm32f": "STM32FProgrammer",
    "xmega": "XMEGAProgrammer",
    "avr": "AVRProgrammer",
    "sam4s": "SAM4SProgrammer",
}
ARMED, HAS_SAMPLES = 0x01, 0x02  # Bits of the status register of a Lite or a Pro.
STAMPED_TRIGGERS = 1024  # A Husky keeps the times of this many.
FORCED_TRIGGERS = 20
NANO_TAKES = {
    "gain_db": None,
    "presamples": 0,
    "skip_samples": 0,
    "trigger_source": "TIO4",
    "trigger_slope": "rising",
}


def load_library() -> Any:
    """On import it warns of its own dependencies, and has every logger print. Undo both."""
    handlers = logging.root.handlers[:]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        library = require_extra("chipwhisperer", "chipwhisperer")
    logging.root.handlers[:] = handlers
    return library


def firmware_digest(config: TargetConfig) -> str:
    """Return the SHA-256 of `target.firmware`. The programmers erase before they open the file."""
    path = Path(config.firmware).expanduser()
    intel_hex = require_extra("chipwhisperer.capture.utils.IntelHex", "chipwhisperer")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"target.firmware is {path}, which cannot be read: {error.strerror}. Check the path."
        ) from error
    with suppress(ValueError, intel_hex.IntelHexError):
        if path.suffix == ".hex" and len(intel_hex.IntelHex(str(path))):
            return hashlib.sha256(content).hexdigest()
    raise InputError(
        f"target.firmware is {path}, which is not a sound Intel HEX file named *.hex. "
        "Make one with `objcopy -O ihex`."
    )


class ChipWhispererBoard:
    """One connection. `device` is the library's scope object; use it under `failures`."""

    def __init__(self, address: str) -> None:
        self._library = load_library()
        try:
            self.device: Any = self._library.scope(sn=None if address == ANY_USB else address)
            self._usb = self.device._getNAEUSB().usbtx.usb_ctx
            # A Nano alone cannot be asked.
            self.model: str = getattr(self.device, "get_name", lambda: "ChipWhisperer Nano")()
        except Exception as error:  # The library raises Warning, OSError and libusb's errors.
            raise BenchError(
                f"cannot connect to the ChipWhisperer '{address}': {_words(error)}. Check the "
                "cable, your right to use the device, and that no other program has it open."
            ) from error
        self.name = f"the {self.model} {self.device.sn}"
        self.is_nano, self.is_husky = "Nano" in self.model, "Husky" in self.model
        self._fastest = FASTEST_SAMPLING[self.model.split()[-1]]
        if self.is_husky and self.device.trace is None:
            self.close()
            raise InputError(
                "chipwhisperer cannot set up a Husky without pkg_resources, which it does not "
                'install. Run `pip install "setuptools<81"`.'
            )
        self.clock = self.sample_rate = 0.0
        self.firmware = ""  # The SHA-256 of what this campaign put on the target.

    def start_clocks(self, frequency: float | None, scope: ScopeConfig | None) -> None:
        """Go to the maker's default set-up, then make the target's clock or follow it.

        `scope` is given if this board records too. A Husky makes both clocks in one PLL, and the
        target's may drop out when the other changes, so both are set before the target starts.
        """
        asked = frequency or DEFAULT_CLOCK
        external = scope is not None and scope.clock_source == "target"
        per_cycle = (scope and scope.samples_per_cycle) or (4 if scope and not self.is_nano else 1)
        start = self._start_nano if self.is_nano else self._start_fpga
        with self.failures():
            self.clock, self.sample_rate = map(float, start(asked, per_cycle, external=external))
        # A Husky that cannot make a frequency only logs that, and keeps the one before.
        if abs(self.clock / asked - 1) > CLOCK_TOLERANCE:
            raise InputError(
                f"{self.name} cannot run at a target.clock of {asked / 1e6:g} MHz, and gives "
                f"{self.clock / 1e6:g} MHz. Choose another frequency."
            )
        if scope is not None and self.sample_rate > self._fastest:
            raise InputError(
                f"{self.name} takes up to {self._fastest / 1e6:g} million samples a second, not "
                f"{self.sample_rate / 1e6:g}. Lower scope.samples_per_cycle or target.clock."
            )

    def restart_target(self) -> None:
        """A target may crash while its clock changes, or may have hung before."""
        # An XMEGA's reset is on PDIC. On a Nano, that pin chooses the boot loader.
        pins = ["nrst"] if self.is_nano else ["nrst", "pdic"]
        with self.failures():
            for state in ("low", "high_z"):
                for pin in pins:
                    setattr(self.device.io, pin, state)
                time.sleep(SETTLE_SECONDS)

    def flash(self, config: TargetConfig) -> None:
        """Erase, write and verify."""
        programmer = getattr(self._library.programmers, PROGRAMMERS[str(config.programmer)])
        path = Path(config.firmware).expanduser()
        try:
            with redirect_stdout(sys.stderr):  # Standard output is kept for results.
                self._library.program_target(self.device, programmer, str(path))
        except Exception as error:
            raise BenchError(
                f"{self.name} could not flash {path}: {_words(error)}. Check target.programmer, "
                "the 20-pin cable and the target's supply."
            ) from error

    def close(self) -> None:
        with suppress(Exception):  # The link may be what failed.
            if self.device.connectStatus:
                self.device.dis()
        # The library leaves this to the garbage collector, and the device claimed until then.
        with suppress(Exception):
            self._usb.close()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (BenchError, InputError):
            raise
        except Exception as error:
            raise LinkError(
                f"{self.name} failed: {_words(error)}. Check its USB cable; if this goes on, "
                "unplug it and plug it in again."
            ) from error

    def _start_nano(self, asked: float, per_cycle: int, *, external: bool) -> tuple[float, float]:
        device = self.device
        device.default_setup()
        device.io.clkout = None if external else asked
        device.adc.clk_src = "ext" if external else "int"
        if external:
            return asked, asked
        actual = device.io.clkout or 0.0
        device.adc.clk_freq = actual * per_cycle
        return actual, device.adc.clk_freq

    def _start_fpga(self, asked: float, per_cycle: int, *, external: bool) -> tuple[float, float]:
        clock = self.device.clock
        if not self.is_husky and per_cycle not in (1, 4):
            raise InputError(
                f"{self.name} takes 1 or 4 samples a cycle. Change scope.samples_per_cycle."
            )
        self.device.default_setup(verbose=False)
        if external:
            self._require_clock_in(asked)
        if self.is_husky:
            clock.adc_mul = 1  # Or the next step may be refused as too fast for the converter.
            clock.clkgen_freq = asked
            if external:
                clock.clkgen_src = "extclk"
                clock.clkgen_freq = asked
            clock.adc_mul = per_cycle
            return clock.clkgen_freq, clock.adc_freq
        if not external:
            clock.clkgen_freq = asked
        clock.adc_src = f"{'extclk' if external else 'clkgen'}_x{per_cycle}"
        time.sleep(SETTLE_SECONDS)
        # Not the counted rate, which differs a little each time that it is read.
        actual = asked if external else clock.clkgen_freq
        return actual, actual * clock.adc_mul

    def _require_clock_in(self, frequency: float) -> None:
        self.device.io.hs2 = None
        self.device.clock.freq_ctr_src = "extclk"
        time.sleep(SETTLE_SECONDS)
        if abs((counted := self.device.clock.freq_ctr) / frequency - 1) > CLOCK_TOLERANCE:
            raise BenchError(
                f"{self.name} counts {counted / 1e6:.3g} MHz on HS1, but target.clock is "
                f"{frequency / 1e6:g} MHz. Check that key, and the target's clock jumper."
            )


class BoardPort:
    """The serial port on TIO1 and TIO2."""

    def __init__(self, board: ChipWhispererBoard, baud: int) -> None:
        self.name, self._board = board.name, board
        with board.failures():
            self._usart = board.device._get_usart()
            self._usart.init(baud=baud)

    def write(self, data: bytes) -> None:
        with self._board.failures():
            self._usart.write(data)

    def read(self, most: int) -> bytes:
        # The library's own wait counts USB transfers, not seconds.
        received, deadline, is_late = b"", time.monotonic() + POLL_SECONDS, False
        with self._board.failures():
            while len(received) < most and not is_late:
                is_late = time.monotonic() >= deadline
                if waiting := self._usart.inWaiting():
                    received += self._usart.read(min(waiting, most - len(received)))
        return received

    def close(self) -> None:
        """The board is closed by whoever opened it."""


def _words(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text.removesuffix(" Is it connected?").rstrip(".") or type(error).__name__


class ChipWhispererScope:
    """Samples in step with the clock of `board`, which must be running.

    Only a Husky takes several segments. The segment mode of the Lite and the Pro does not tell how
    many triggers came, and cuts its traces one sample short, so those take one trace at a time.
    """

    def __init__(self, config: ScopeConfig, board: ChipWhispererBoard) -> None:
        self.name = board.name
        self._config, self._board, self._device = config, board, board.device
        self._converter_bits = 8 if board.is_nano else 12 if board.is_husky else 10
        self._segments, self._armed = 1, False

    def set_up(self) -> Settings:
        board, device = self._board, self._device
        with board.failures():
            self._abandon()
            self._apply(device.adc, "samples", "samples")
            applied = self._set_up_nano() if board.is_nano else self._set_up_fpga()
            self._samples = int(device.adc.samples)
            identity = f"NewAE,{board.model},{device.sn},{device.fw_version_str}"
        return {
            "identity": identity,
            "samples": self._samples,
            "sample_rate": board.sample_rate,
            "samples_per_cycle": round(board.sample_rate / board.clock),
            "clock_source": self._config.clock_source or "chipwhisperer",
            "target_clock": board.clock,
            **({"firmware_sha256": board.firmware} if board.firmware else {}),
            **applied,
        }

    def set_segments(self, count: int) -> int:
        config = self._config
        if not self._board.is_husky:
            return 1
        # Presamples get mixed between segments unless these fill whole words of three samples.
        if config.skip_samples or (config.presamples and self._samples % 3):
            count = 1
        with self._board.failures():
            self._abandon()
            room = self._device.sc.hwMaxSegmentSamples // self._samples
            self._device.adc.segments = self._segments = max(1, min(count, room, STAMPED_TRIGGERS))
        return self._segments

    def arm(self) -> None:
        with self._board.failures():
            self._abandon()
            self._device.arm()
        self._armed = True

    def has_finished(self) -> bool:
        device = self._device
        if not self._armed:
            return False
        with self._board.failures():
            if self._board.is_nano:
                return bool(device.usbdev().readCtrl(device.REQ_ARM, dlen=1)[0])
            if self._board.is_husky:
                return bool(device.fpga_reg_read("CAPTURE_DONE", 1)[0])
            return device.sc.getStatus() & (ARMED | HAS_SAMPLES) == HAS_SAMPLES

    def read(self) -> Segments:
        # The library would not do: it forces a trigger when its time is up, and reports success
        # once a Husky has the first of its segments.
        wait_for_last_trigger(self, self._config.timeout)
        self._armed = False
        with self._board.failures():
            codes = self._fetch()
            times = self._trigger_times()
        bits = min(self._converter_bits, self._config.bits)
        half = 1 << (bits - 1)
        centred = (codes.astype(np.int16) >> (self._converter_bits - bits)) - half
        return Segments(
            samples=centred.astype(f"int{self._config.bits}").reshape(self._segments, -1),
            scale=Scale(1 / self._board.sample_rate),  # It is not calibrated in volts.
            converter_bits=self._converter_bits,
            limits=(-half, half - 1),
            trigger_times=times,
        )

    def close(self) -> None:
        """The board is closed by whoever opened it."""

    def _set_up_nano(self) -> Settings:
        for key, only in NANO_TAKES.items():
            if getattr(self._config, key) not in (None, only):
                raise InputError(f"{self.name} cannot apply scope.{key}. Remove that key.")
        return {"trigger_source": "TIO4", "trigger_slope": "rising"}

    def _set_up_fpga(self) -> Settings:
        config, device, adc = self._config, self._device, self._device.adc
        device.sc.arm(False)  # An earlier connection may have ended while it was armed.
        if adc.samples > device.sc.hwMaxSamples:
            raise InputError(
                f"scope.samples is {adc.samples:,}, but {self.name} holds "
                f"{device.sc.hwMaxSamples:,}. Take fewer, and place them with scope.skip_samples."
            )
        self._apply(device.gain, "db", "gain_db")
        self._apply(adc, "presamples", "presamples", default=0)
        self._apply(adc, "offset", "skip_samples")
        pin = (config.trigger_source or "TIO4").lower()
        setattr(device.io, pin, "high_z")
        device.trigger.triggers = pin
        adc.basic_mode = f"{config.trigger_slope or 'rising'}_edge"
        if self._board.is_husky:
            adc.segment_cycle_counter_en = False
            adc.disable_clip_and_lo_gain_errors(True)  # The campaign watches the range itself.
        return {
            "gain_db": float(device.gain.db),
            "presamples": int(adc.presamples),
            "skip_samples": int(adc.offset),
            "trigger_source": device.trigger.triggers.upper(),
            "trigger_slope": adc.basic_mode.removesuffix("_edge"),
        }

    def _apply(self, owner: Any, attribute: str, key: str, default: int | None = None) -> None:
        value = getattr(self._config, key)
        if (value := default if value is None else value) is not None:
            try:
                setattr(owner, attribute, value)
            except ValueError as error:
                raise InputError(
                    f"{self.name} refused scope.{key} = {value}: {str(error).rstrip('.')}."
                ) from error

    def _abandon(self) -> None:
        """End an acquisition that was not read. Arming acts on an edge, so it must be undone."""
        if self._armed and self._segments > 1:
            # A Husky would count the next batch's triggers on from where this one stopped.
            for _ in range(FORCED_TRIGGERS):
                if self.has_finished():
                    break
                self._device.sc.triggerNow()
            if not self.has_finished():
                raise BenchError(f"{self.name} is stuck in a sequence, and must be connected anew.")
        if self._armed and not self._board.is_nano:
            self._device.sc.arm(False)
        self._armed = False

    def _fetch(self) -> np.ndarray:
        device, board = self._device, self._board
        # True means failure, and the trace before is then still on offer.
        failed = device.capture(poll_done=board.is_husky)
        codes = None if failed else device.get_last_trace(as_int=True)
        if codes is None or len(codes) != self._segments * self._samples:
            raise BenchError(
                f"{self.name} did not deliver its {self._segments * self._samples:,} samples. "
                "Check its USB cable."
            )
        if board.is_nano:
            return codes
        if not device.clock.adc_locked:
            raise BenchError(
                f"{self.name} has lost the lock of its sampling clock. Check target.clock, "
                "scope.samples_per_cycle and scope.clock_source."
            )
        if board.is_husky:
            errors = device.adc.errors
        else:  # Missing presamples are made up: as code 0, but as 0.0 where that reads -0.5.
            errors = codes[0] == 0 and device.get_last_trace()[0] == 0 and "presample error"
        if errors:
            raise BenchError(
                f"{self.name} reports: {errors.rstrip(', ')}. A trigger may have come too soon "
                "after arming or after the one before. Lower scope.presamples or scope.samples."
            )
        return codes

    def _trigger_times(self) -> np.ndarray | None:
        if self._segments == 1:
            return None
        gaps = self._device.trigger.get_trigger_times() or []
        if len(gaps) >= self._segments:
            raise BenchError(
                f"{self.name} saw {len(gaps) + 1:,} triggers for {self._segments:,} inputs. "
                "Check that the trigger line has one clean edge an encryption."
            )
        # A target's own clock is not known well enough to turn its cycles into seconds.
        if len(gaps) < self._segments - 1 or self._config.clock_source == "target":
            return None
        return np.cumsum([0, *gaps]) / self._board.sample_rate

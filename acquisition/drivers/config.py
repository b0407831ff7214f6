"""The config sections of the scope and the target, and which driver takes which key."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import JsonValue, field_validator, model_validator

from ...runtime.sections import Section, config_key
from ..instruments import Ability, Hello

LONGEST_TIMEOUT = 86_400
ANY_USB = "usb"  # As an address: the only device of its kind that is plugged in.
USUAL_CLOCK = 7.37e6  # ChipWhisperer's programs are built for it.
CLOCK_TOLERANCE = 0.02  # Beyond this, a target's serial port may fail.
MAX_INPUTS = 65_535  # In a request to a target that takes them one at a time.
COMMON_KEYS = {"driver", "timeout"}
# Whichever ChipWhisperer is on the bench applies these, so any target driver takes them.
BOARD_KEYS = {"clock", "firmware", "programmer"}
_HELLO_KEYS = {"cipher", "block_bytes", "output_bytes", "key_bytes", "mask_bytes", "shares"}
_WINDOW_KEYS = {"bits", "samples", "presamples", "skip_samples", "trigger_source", "trigger_slope"}
_ANALOGUE_KEYS = {"channel", "offset", "coupling", "sample_rate", "trigger_level"}
_SCPI_KEYS = {"address", "bits", "volts_per_division", "seconds_per_division", *_ANALOGUE_KEYS}
_SCPI_KEYS |= {"trigger_source", "trigger_slope", "trigger_delay"}

TriggerSource = Literal[
    "C1", "C2", "C3", "C4", "C5", "C6", "C7", "C8", "EX", "TIO1", "TIO2", "TIO3", "TIO4"
]


class _Instrument(Section):
    """A section whose `driver` decides which of its other keys may be given."""

    section: ClassVar[str]
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]]

    driver: str
    options: dict[str, JsonValue] = config_key(
        {}, "Any keys and values, which are passed to a driver of your own.", names="code"
    )

    @property
    def names_a_class(self) -> bool:
        return ":" in self.driver

    def refusal(self, taken: Collection[str]) -> str | None:
        """Say which key a driver that takes only `taken` would have to ignore, if any."""
        for key in self.given_keys():
            if key not in taken and key not in COMMON_KEYS:
                return (
                    f"the driver '{self.driver}' cannot apply {self.section}.{key}. Remove that "
                    f"key, or change {self.section}.driver. This one takes "
                    f"{', '.join(sorted({*taken, 'timeout'}))}."
                )
        return None

    @field_validator("driver")
    @classmethod
    def _is_a_driver(cls, name: str) -> str:
        if ":" not in name and name not in cls.keys_by_driver:
            raise ValueError(
                f"choose from {', '.join(cls.keys_by_driver)}, or name a class of your own as "
                "file.py:Class or package.module:Class"
            )
        return name

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        # A class is asked when it is loaded: reading a config never runs code.
        if not self.names_a_class and (why := self.refusal(self.keys_by_driver[self.driver])):
            raise ValueError(why)
        return self


class ScopeConfig(_Instrument):
    """A key that the driver cannot apply is refused. On a LeCroy, a Keysight or a Tektronix, a
    setting that is left out keeps the value on the front panel.
    """

    section = "scope"
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]] = {
        **dict.fromkeys(("lecroy", "keysight", "tektronix"), _SCPI_KEYS),
        "chipwhisperer": {"address", "gain_db", "samples_per_cycle", "clock_source", *_WINDOW_KEYS},
        "picoscope": {"address", "series", "range_volts", "resolution"}
        | {*_WINDOW_KEYS, *_ANALOGUE_KEYS},
    }

    driver: str = config_key(
        "lecroy",
        "The kind of scope: lecroy, keysight, tektronix, chipwhisperer, picoscope, or a class of "
        "your own as file.py:Class.",
        names="code",
    )
    address: str = config_key(
        "",
        "A host name, an IP address, or a VISA name that ends in INSTR. On USB, a serial number, "
        "or 'usb' for the only such device.",
    )
    channel: int = config_key(
        1, "The channel that the probe is wired to. On a PicoScope, 1 is A.", ge=1, le=8
    )
    bits: Literal[8, 16] = config_key(
        8, "How many bits to store for each sample: 8, or 16 to keep all of a finer converter."
    )
    volts_per_division: float | None = config_key(
        None, "The vertical range of a LeCroy, a Keysight or a Tektronix.", gt=0
    )
    offset: float | None = config_key(
        None,
        "The vertical offset in volts. A LeCroy and a PicoScope add it to the input; on a "
        "Keysight and a Tektronix it is the middle of the screen.",
    )
    coupling: Literal["D50", "D1M", "A1M"] | None = config_key(
        None,
        "The input's coupling: D50 (DC, 50 ohm), D1M (DC, 1 Mohm; a PicoScope's default) or A1M "
        "(AC, 1 Mohm).",
    )
    seconds_per_division: float | None = config_key(
        None,
        "The time base of a LeCroy, a Keysight or a Tektronix. A trace covers ten divisions.",
        gt=0,
    )
    sample_rate: float | None = config_key(
        None, "Samples per second. The store records the rate that the scope applied.", gt=0
    )
    trigger_source: TriggerSource | None = config_key(
        None,
        "The input that the target's trigger pin is wired to. A ChipWhisperer's default is TIO4.",
    )
    trigger_level: float | None = config_key(
        None, "The trigger's level in volts. A PicoScope's default is 1.5."
    )
    trigger_slope: Literal["rising", "falling"] | None = config_key(None, "The edge to trigger on.")
    trigger_delay: float | None = config_key(
        None,
        "Seconds from the middle of the trace to the trigger. At minus five divisions, the trace "
        "starts at the trigger.",
    )
    samples: int | None = config_key(
        None,
        "The samples in a trace of a PicoScope, or of a ChipWhisperer (5,000 by default).",
        ge=1,
        lt=2**31,
    )
    presamples: int | None = config_key(
        None, "How many of a trace's samples come before the trigger.", ge=0, lt=2**31
    )
    skip_samples: int | None = config_key(
        None, "Start each trace this many samples after the trigger.", ge=0, lt=2**32
    )
    gain_db: float | None = config_key(
        None, "The gain of a ChipWhisperer's amplifier, in dB: 25 by default."
    )
    samples_per_cycle: int | None = config_key(
        None,
        "How many samples a ChipWhisperer takes in each cycle of the target's clock: 4 by "
        "default, and 1 on a Nano. A Lite or a Pro takes 1 or 4.",
        ge=1,
    )
    clock_source: Literal["chipwhisperer", "target"] | None = config_key(
        None,
        "With chipwhisperer, the default, that device makes the target's clock. With target, it "
        "follows the clock on HS1, whose frequency target.clock must give.",
    )
    series: Literal["ps2000a", "ps3000a", "ps4000a", "ps5000a", "ps6000", "ps6000a"] | None = (
        config_key(None, "A PicoScope's series, by the name of its maker's driver.")
    )
    range_volts: float | None = config_key(
        None,
        "A PicoScope's range, as plus and minus this many volts. It is rounded up to a step of 1, "
        "2 or 5.",
        gt=0,
    )
    resolution: Literal[8, 10, 12, 14, 15, 16] | None = config_key(
        None, "The converter's bits, on a PicoScope that has a choice. The default is its lowest."
    )
    timeout: float = config_key(
        10.0,
        "Seconds to wait for the scope's reply, or for a batch's last trigger.",
        gt=0,
        le=LONGEST_TIMEOUT,
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        source = self.trigger_source
        if source and not self.names_a_class:
            on_header = self.driver == "chipwhisperer"
            if source.startswith("TIO") != on_header:
                raise ValueError(
                    f"the driver '{self.driver}' has no trigger input {source}. Set "
                    f"scope.trigger_source to {'TIO1 to TIO4' if on_header else 'C1 to C8, or EX'}."
                )
        if self.presamples and self.skip_samples:
            raise ValueError(
                "scope.presamples starts a trace before the trigger, and scope.skip_samples "
                "after it. Remove one of the two."
            )
        if self.presamples and self.presamples >= (self.samples or 0):
            raise ValueError("scope.presamples are part of scope.samples. Give more samples.")
        return self


class TargetConfig(_Instrument):
    """For a CW305, and for SimpleSerial without `hello`, the keys from `cipher` to `shares` must
    describe what the target runs.
    """

    section = "target"
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]] = {
        "tcp": {"address", *BOARD_KEYS},
        "simpleserial": {"port", "version", "baud", "hello", *_HELLO_KEYS, *BOARD_KEYS},
        "chipwhisperer": {"address", "version", "baud", "hello", *_HELLO_KEYS, *BOARD_KEYS},
        "cw305": {"address", "bitstream", "fpga", "registers", "clock", "core_volts"}
        | _HELLO_KEYS - {"mask_bytes"},
    }

    driver: str = config_key(
        "tcp",
        "How the target is reached: tcp, simpleserial, chipwhisperer (SimpleSerial through that "
        "device), cw305, or a class of your own as file.py:Class.",
        names="code",
    )
    address: str = config_key(
        "", "A TCP target's host:port. On USB, a serial number, or 'usb' for the only such device."
    )
    port: str = config_key(
        "",
        "The serial port of a simpleserial target, such as COM3, /dev/ttyUSB0 or "
        "socket://127.0.0.1:5555.",
        names="path",
    )
    version: Literal["1.1", "2.1"] = config_key(
        "2.1", "The version of SimpleSerial that the target speaks."
    )
    baud: int | None = config_key(
        None,
        "The serial rate. By default 230,400, or 38,400 in version 1.1, is tried, and also that "
        "rate scaled by target.clock / 7.37 MHz.",
        ge=1,
        lt=2**31,
    )
    hello: bool = config_key(
        False,
        "Have a SimpleSerial target describe itself, which only firmware from `leakgauge build` "
        "can do. Profiling with the masks off needs this.",
    )
    cipher: str = config_key("aes-128", "The name of the cipher that the target computes.")
    block_bytes: int = config_key(16, "The length of an input, in bytes.", ge=1, le=249)
    output_bytes: int | None = config_key(
        None, "The length of an output, if it is not block_bytes.", ge=1, le=249
    )
    key_bytes: int = config_key(
        16, "The length of the key, in bytes. With 0, no key is sent.", ge=0, le=249
    )
    mask_bytes: int = config_key(
        0,
        "How many bytes of masks the target takes with each input, for campaign.record_masks.",
        ge=0,
        le=248,
    )
    shares: int = config_key(1, "How many shares the target's masking has; 1 if it has none.", ge=1)
    clock: float | None = config_key(
        None,
        "The target's clock in Hz, which a ChipWhisperer (7.37e6 by default) or a CW305 (10e6) "
        "makes.",
        gt=0,
    )
    firmware: str = config_key(
        "",
        "An Intel HEX file that a ChipWhisperer flashes to the target when a capture starts or "
        "resumes.",
        names="path",
    )
    programmer: Literal["stm32f", "xmega", "avr", "sam4s"] | None = config_key(
        None, "The kind of chip that target.firmware is flashed to."
    )
    bitstream: str = config_key("", "Your design for a CW305's FPGA, as a .bit file.", names="path")
    fpga: Literal["35t", "100t"] | None = config_key(
        None, "A CW305's FPGA. This loads the maker's unmasked AES, in place of target.bitstream."
    )
    registers: str = config_key(
        "",
        "A Verilog file that defines the register addresses of a CW305's design, if they are not "
        "the maker's.",
        names="path",
    )
    core_volts: float | None = config_key(
        None, "The supply of a CW305's core, in volts: 1.0 by default.", ge=0.6, le=1.1
    )
    timeout: float = config_key(
        10.0,
        "Seconds to wait for the ciphertexts of one batch, or one SimpleSerial reply.",
        gt=0,
        le=LONGEST_TIMEOUT,
    )

    def stand_in_hello(self, description: str) -> Hello:
        """Describe a target that cannot describe itself."""
        return Hello(
            cipher=self.cipher,
            block_bytes=self.block_bytes,
            key_bytes=self.key_bytes,
            shares=self.shares,
            mask_bytes=self.mask_bytes,
            max_inputs=MAX_INPUTS,
            abilities=Ability(
                Ability.KEY_EACH * bool(self.key_bytes)
                | Ability.MASKS_GIVEN * bool(self.mask_bytes)
            ),
            description=description,
            output_bytes=self.output_bytes or self.block_bytes,
        )

    @field_validator("version", mode="before")
    @classmethod
    def _may_lack_quotes(cls, version: Any) -> Any:
        return str(version) if isinstance(version, float) else version

    @field_validator("port")
    @classmethod
    def _is_a_port(cls, port: str) -> str:
        url = re.fullmatch(r"(?:socket|rfc2217)://[^/?]+:(\d{1,5})(?:\?.*)?", port, re.IGNORECASE)
        # pyserial has other schemes, which write files or choose a class.
        if "://" in port and not (url and 0 < int(url[1]) < 65_536):
            raise ValueError("give a device's name, socket://host:port or rfc2217://host:port")
        return port

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.hello and (idle := sorted(_HELLO_KEYS.intersection(self.given_keys()))):
            raise ValueError(
                f"with target.hello the program tells its own {idle[0]}. Remove that key."
            )
        if self.hello and self.version != "2.1":
            raise ValueError("target.hello needs SimpleSerial 2.1. Remove it, or target.version.")
        if bool(self.firmware) != bool(self.programmer):
            raise ValueError("flashing needs target.firmware and target.programmer. Give both.")
        return self

"""The config sections of the scope and the target, and which driver takes which key."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from ...runtime.sections import Section

LONGEST_TIMEOUT = 86_400
ANY_USB = "usb"  # As an address: the only device of its kind that is plugged in.
COMMON_KEYS = {"driver", "timeout"}
# Whichever ChipWhisperer is on the bench applies these, so any target driver takes them.
BOARD_KEYS = {"clock", "firmware", "programmer"}
_HELLO_KEYS = {"cipher", "block_bytes", "output_bytes", "key_bytes", "mask_bytes", "shares"}
_WINDOW_KEYS = {"bits", "samples", "presamples", "skip_samples", "trigger_source", "trigger_slope"}
_ANALOGUE_KEYS = {"channel", "offset", "coupling", "sample_rate", "trigger_level"}

TriggerSource = Literal[
    "C1", "C2", "C3", "C4", "C5", "C6", "C7", "C8", "EX", "TIO1", "TIO2", "TIO3", "TIO4"
]


class _Instrument(Section):
    """A section whose `driver` decides which of its other keys may be given."""

    section: ClassVar[str]
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]]

    driver: str
    options: dict[str, JsonValue] = Field(
        default={},
        description="Any keys, for a class of your own.",
        json_schema_extra={"names": "code"},
    )

    @property
    def names_a_class(self) -> bool:
        return ":" in self.driver

    def given_keys(self) -> list[str]:
        """Return the keys that differ from their defaults, so that a saved config loads again."""
        fields = type(self).model_fields
        return [key for key, field in fields.items() if getattr(self, key) != field.default]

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
    """The scope. On a LeCroy, a setting that is left out keeps the value that the scope has."""

    section = "scope"
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]] = {
        "lecroy": {"address", "bits", "volts_per_division", "seconds_per_division"}
        | {"trigger_source", "trigger_slope", "trigger_delay", *_ANALOGUE_KEYS},
        "chipwhisperer": {"address", "gain_db", "samples_per_cycle", "clock_source", *_WINDOW_KEYS},
        "picoscope": {"address", "series", "range_volts", "resolution"}
        | {*_WINDOW_KEYS, *_ANALOGUE_KEYS},
    }

    driver: str = Field(
        default="lecroy",
        description="lecroy, chipwhisperer, picoscope, or a class of your own as file.py:Class.",
        json_schema_extra={"names": "code"},
    )
    address: str = Field(
        default="",
        description="Host name, IP address or VISA name; on USB, a serial number or 'usb'.",
    )
    channel: int = Field(default=1, ge=1, le=8, description="The channel of the probe.")
    bits: Literal[8, 16] = Field(default=8, description="Bits transferred and stored a sample.")
    volts_per_division: float | None = Field(default=None, gt=0, description="Vertical range.")
    offset: float | None = Field(default=None, description="Vertical offset, in volts.")
    coupling: Literal["D50", "D1M", "A1M"] | None = Field(
        default=None, description="Input coupling: DC 50 ohm, DC 1 Mohm or AC 1 Mohm."
    )
    seconds_per_division: float | None = Field(
        default=None, gt=0, description="Time base. A trace covers ten divisions."
    )
    sample_rate: float | None = Field(default=None, gt=0, description="Samples a second.")
    trigger_source: TriggerSource | None = Field(
        default=None, description="The input that the target's trigger pin is wired to."
    )
    trigger_level: float | None = Field(default=None, description="Trigger level, in volts.")
    trigger_slope: Literal["rising", "falling"] | None = Field(
        default=None, description="The edge to trigger on."
    )
    trigger_delay: float | None = Field(
        default=None,
        description="Seconds from the middle of the trace to the trigger; negative looks later.",
    )
    samples: int | None = Field(default=None, ge=1, lt=2**31, description="Samples in a trace.")
    presamples: int | None = Field(
        default=None, ge=0, lt=2**31, description="How many of them come before the trigger."
    )
    skip_samples: int | None = Field(
        default=None, ge=0, lt=2**32, description="Samples to let pass after the trigger."
    )
    gain_db: float | None = Field(default=None, description="A ChipWhisperer's gain, in dB.")
    samples_per_cycle: int | None = Field(
        default=None, ge=1, description="A ChipWhisperer's samples in a cycle of target.clock."
    )
    clock_source: Literal["chipwhisperer", "target"] | None = Field(
        default=None, description="Which of the two makes the clock that sampling follows."
    )
    series: Literal["ps2000a", "ps3000a", "ps4000a", "ps5000a", "ps6000", "ps6000a"] | None = Field(
        default=None, description="A PicoScope's series, by the name of its maker's driver."
    )
    range_volts: float | None = Field(
        default=None, gt=0, description="A PicoScope's range: plus and minus this many volts."
    )
    resolution: Literal[8, 10, 12, 14, 15, 16] | None = Field(
        default=None, description="Converter bits of a PicoScope that has a choice."
    )
    timeout: float = Field(
        default=10.0,
        gt=0,
        le=LONGEST_TIMEOUT,
        description="Seconds to wait for a reply, or for a sequence to end.",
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
    """The device under test."""

    section = "target"
    keys_by_driver: ClassVar[Mapping[str, Collection[str]]] = {
        "tcp": {"address", *BOARD_KEYS},
        "simpleserial": {"port", "version", "baud", "hello", *_HELLO_KEYS, *BOARD_KEYS},
        "chipwhisperer": {"address", "version", "baud", "hello", *_HELLO_KEYS, *BOARD_KEYS},
    }

    driver: str = Field(
        default="tcp",
        description="tcp, simpleserial, chipwhisperer, or a class of your own as file.py:Class.",
        json_schema_extra={"names": "code"},
    )
    address: str = Field(
        default="",
        description="Where the target listens, as host:port; or a ChipWhisperer's serial number.",
    )
    port: str = Field(
        default="",
        description="A serial port, such as COM3, /dev/ttyUSB0 or socket://127.0.0.1:5555.",
        json_schema_extra={"names": "path"},
    )
    version: Literal["1.1", "2.1"] = Field(default="2.1", description="SimpleSerial's version.")
    baud: int | None = Field(
        default=None, ge=1, lt=2**31, description="Bits a second. It follows from the version."
    )
    hello: bool = Field(
        default=False, description="Ask what the program is. Firmware from `build` can answer."
    )
    cipher: str = Field(default="aes-128", description="What a SimpleSerial target computes.")
    block_bytes: int = Field(default=16, ge=1, le=249, description="Its input length.")
    output_bytes: int | None = Field(
        default=None, ge=1, le=249, description="Its output length, if that is another."
    )
    key_bytes: int = Field(default=16, ge=0, le=249, description="Its key length; 0 sends no key.")
    mask_bytes: int = Field(
        default=0, ge=0, le=248, description="Bytes of masks that it takes with each input."
    )
    shares: int = Field(default=1, ge=1, description="Its number of shares, for the record.")
    clock: float | None = Field(
        default=None, gt=0, description="The target's clock in Hz, which a ChipWhisperer makes."
    )
    firmware: str = Field(
        default="",
        description="A file that a ChipWhisperer flashes to the target before a campaign.",
        json_schema_extra={"names": "path"},
    )
    programmer: Literal["stm32f", "xmega", "avr", "sam4s"] | None = Field(
        default=None, description="The kind of chip to flash."
    )
    timeout: float = Field(
        default=10.0,
        gt=0,
        le=LONGEST_TIMEOUT,
        description="Seconds to wait for the ciphertexts of one batch, or one SimpleSerial reply.",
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
    def _is_described_once(self) -> Self:
        if self.hello and (idle := sorted(_HELLO_KEYS.intersection(self.given_keys()))):
            raise ValueError(
                f"with target.hello the program tells its own {idle[0]}. Remove that key."
            )
        if self.hello and self.version != "2.1":
            raise ValueError("target.hello needs SimpleSerial 2.1. Remove it, or target.version.")
        return self

    @model_validator(mode="after")
    def _can_be_flashed(self) -> Self:
        if bool(self.firmware) != bool(self.programmer):
            raise ValueError("flashing needs target.firmware and target.programmer. Give both.")
        return self

"""The classes that a profile sorts traces into: a value that the cipher handles, and a model."""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...ciphers import recorded_cipher
from ...ciphers.declaration import Cipher, Intermediate
from ...errors import InputError, Notice, notices
from ...runtime.settings import Option
from ...traces import TraceSet, open_traces
from ...traces.inputs.columns import ColumnFunction
from ...traces.inputs.groups import column_spans, without_fixed_input
from ...traces.inputs.opening import TraceSource
from ...traces.traceset import ALL
from ...traces.views.selection import TraceView
from ...traces.views.unfilled import without_unfilled_ends
from .columns import bits_needed, require_cipher
from .key_tests import key_notices
from .models import modelled, require_model
from .names import INTERMEDIATES, count_parts, split_operands, with_cipher

# The state of a statistic grows with a run's length, and that of a regression with its square.
LONGEST_RUN, LONGEST_FITTED_RUN = 1024, 128


VariableSource = str | ArrayLike | ColumnFunction
VariableName = Annotated[
    VariableSource,
    Option(
        "A value that is known for each trace. sbox:0 is byte 0 of the first S-box outputs, and "
        "masks:0 entry 0 of that column. sbox@2:0 is in round 2, present.sbox:0 in another cipher, "
        'and "sbox:2^masks:2" an XOR. `snr` and `regress` also take a run, such as sbox:all.',
        "V",
        written=str,
    ),
]


def open_labelled(source: TraceSource, variable: VariableSource) -> tuple[TraceSet, str]:
    """Open traces, and name their variable. An array or a function becomes the column `labels`."""
    if isinstance(variable, str):
        opened = open_traces(source)
        return opened, with_cipher(variable, opened)
    opened = open_traces(source, columns={"labels": variable})
    if callable(variable):
        return opened, "labels:all"
    if math.prod(opened.columns["labels"].shape) != 1:
        raise InputError(
            "the variable has several values a trace. Give one number a trace; or attach them with "
            "open_traces(samples, columns={'NAME': values}), and name the variable NAME:B."
        )
    return opened, "labels:0"


@dataclass(frozen=True)
class Variable:
    """A part of a column or of a cipher's intermediate, seen through `model`.

    With `n_parts` above 1 it is a run from `first_part` on, for the statistics that take one.
    A column's parts are numbers of `column_bits`, which `of` finds in the traces. The variables in
    `xor` are added before the model applies; each has one part, or as many as this one.
    """

    name: str
    first_part: int
    model: str
    n_parts: int = 1
    column_bits: int = 8
    xor: tuple[Self, ...] = ()
    # The values that are its classes, where `classified` has had to look for them.
    levels: tuple[int, ...] = field(default=(), repr=False)
    # Whether the column's type leaves open how wide its negative numbers are.
    sign_assumed: bool = field(default=False, compare=False, repr=False)
    # Where its numbers are known to fit, which saves `check` from reading them again.
    fits: tuple[object, slice] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, variable: str, model: str) -> Self:
        """Read a variable of one part, without its traces. `of` then finds what it is in them."""
        require_model(model)
        parsed = cls._joined([cls._parse_part(text) for text in split_operands(variable)], model)
        if all(each.intermediate for each in parsed.operands):
            parsed._require_model()
        return parsed

    @classmethod
    def parse_one(cls, variable: str, model: str, traces: TraceSet) -> Self:
        """Read a variable of one part, as it is in `traces`."""
        parsed = cls.parse_run(variable, model, traces)
        if parsed.n_parts > 1:
            raise InputError(
                f"'{variable}' is a run, and this takes one part. Write one such as "
                f"{parsed.singles()[0].label}."
            )
        return parsed

    @classmethod
    def parse_run(cls, variable: str, model: str, traces: TraceSet) -> Self:
        """Read one part, a run such as `masks:0-3` or `sbox:all`, or an XOR of those."""
        require_model(model)
        operands = [cls._parse_parts(text, traces) for text in split_operands(variable, traces)]
        parsed = cls._joined([each._sized(traces) for each in operands], model)
        parsed._require_model()
        return parsed

    @classmethod
    def _parse_part(cls, text: str) -> Self:
        match = re.fullmatch(r"([^:]+)(?::([0-9]{1,6}))?", text)
        if not match:
            raise InputError(
                f"'{text}' is not a variable. Write sbox:B, last-round:B or COLUMN:B, with a "
                "byte B; or an XOR, such as sbox:2^masks:2."
            )
        parsed = cls(match[1], int(match[2] or 0), "value")
        if (known := parsed.intermediate) and (not match[2] or parsed.first_part >= known.parts):
            raise InputError(
                f"'{text}' is not a variable. Write {parsed.name}:B, with B from 0 to "
                f"{known.parts - 1}."
            )
        return parsed

    @classmethod
    def _parse_parts(cls, text: str, traces: TraceSet) -> Self:
        text = with_cipher(text, traces)
        match = re.fullmatch(r"([^:]+):(?:all|([0-9]{1,6})-([0-9]{1,6}))", text)
        if not match:
            return cls._parse_part(text)
        name, first = match[1], int(match[2] or 0)
        width = count_parts(name, traces)
        last = int(match[3] or width - 1)
        if not first <= last < min(width, first + LONGEST_RUN):
            raise InputError(
                f"'{text}' is not a run of bytes. Write {name}:A-B, with A <= B <= {width - 1} "
                f"and at most {LONGEST_RUN:,} bytes."
            )
        return cls(name, first, "value", last - first + 1)

    @classmethod
    def _joined(cls, operands: list[Self], model: str) -> Self:
        first, *others = sorted(operands, key=lambda each: each.n_parts == 1)
        if odd := [each for each in others if each.n_parts not in (1, first.n_parts)]:
            raise InputError(
                f"{first.label} has {first.n_parts} parts, but {odd[0].label} has "
                f"{odd[0].n_parts}. An XOR takes runs of one length, and single parts."
            )
        return replace(first, model=model, xor=tuple(others))

    def _sized(self, traces: TraceSet) -> Self:
        if self.intermediate:
            return self
        self._require_columns(traces, self.columns)
        bits, is_signed = bits_needed(traces, self.name, self.span)
        assumed = is_signed and traces.columns[self.name].dtype != np.dtype(f"int{bits}")
        return replace(
            self, column_bits=bits, sign_assumed=assumed, fits=(traces.identity, self.span)
        )

    def _require_model(self) -> None:
        if self.model.startswith("bit:") and int(self.model[4:]) >= self.width:
            raise InputError(
                f"{self.label} has {self.width} bits, and so no {self.model}. Choose from bit:0 to "
                f"bit:{self.width - 1}."
            )

    def of(self, traces: TraceSet) -> Self:
        """Return what a variable that was read without its traces means in them."""
        return self.parse_run(self.label, self.model, traces)

    @property
    def operands(self) -> tuple[Self, ...]:
        """The values that are XORed; for most variables, just one."""
        return replace(self, model="value", xor=(), levels=()), *self.xor

    @property
    def cipher(self) -> Cipher | None:
        return INTERMEDIATES[self.name][0] if self.name in INTERMEDIATES else None

    @property
    def intermediate(self) -> Intermediate | None:
        return INTERMEDIATES[self.name][1] if self.name in INTERMEDIATES else None

    def cipher_in(self, traces: TraceSet) -> str | None:
        """Return the key in `CIPHERS` of the cipher that handles it, or what the target said."""
        own = (each.cipher.name for each in self.operands if each.cipher)
        name = next(own, traces.origin.target.cipher)
        return recorded_cipher(name) or name

    @property
    def width(self) -> int:
        """The bits in each of its parts."""
        own = self.intermediate.bits if self.intermediate else self.column_bits
        return max([own, *(each.width for each in self.xor)])

    @property
    def span(self) -> slice:
        return slice(self.first_part, self.first_part + self.n_parts)

    @property
    def label(self) -> str:
        """The parts as users write them."""
        run = f"-{self.first_part + self.n_parts - 1}" if self.n_parts > 1 else ""
        return "^".join([f"{self.name}:{self.first_part}{run}", *(each.label for each in self.xor)])

    def __str__(self) -> str:
        model = self.model.replace(":", " ") if ":" in self.model else f"the {self.model}"
        return f"{model} of {self.label}"

    @property
    def settings(self) -> dict[str, Any]:
        """What a checkpoint knows it by."""
        widths = [each.width for each in self.operands]
        wide = {"widths": widths} if self.width > 8 else {}
        if self.levels:
            wide["classes"] = [len(self.levels), zlib.crc32(repr(self.levels).encode())]
        return {"variable": self.label, "model": self.model} | wide

    def singles(self) -> list[Self]:
        """Return each part of the run as a variable of its own."""
        return [self._single(at) for at in range(self.n_parts)]

    def _single(self, at: int) -> Self:
        xor = tuple(each._single(at) for each in self.xor)
        return replace(self, first_part=self.first_part + at % self.n_parts, n_parts=1, xor=xor)

    def with_neighbours(self, traces: TraceSet) -> Self:
        """Return the values of all parts of its intermediate or column, as far as a fit goes.

        In an XOR the operands move together, but for those that have only one part.
        """
        moving = [each for each in self.operands if count_parts(each.name, traces) > 1]
        before = min((each.first_part for each in moving), default=0)
        after = min(
            (count_parts(each.name, traces) - each.first_part for each in moving), default=1
        )
        count = min(before + after, LONGEST_FITTED_RUN)
        back = max(0, count - after)
        operands = [
            replace(each, first_part=each.first_part - back, n_parts=count)
            if each in moving
            else each
            for each in self.operands
        ]
        whole = self._joined(operands, "value")
        try:
            whole.check(traces)
        except InputError:  # The rest of the column holds something other than bytes.
            return replace(self, model="value")
        return whole

    @property
    def columns(self) -> tuple[str, ...]:
        own = (self.intermediate.text, "key") if self.intermediate else (self.name,)
        return tuple(dict.fromkeys([*own, *(name for each in self.xor for name in each.columns)]))

    @property
    def n_classes(self) -> int:
        n_values = len(self.levels) or 1 << self.width
        return {"value": n_values, "weight": self.width + 1}.get(self.model, 2)

    def classified(self, traces: TraceSet, most: int = 256) -> Self:
        """Return it with at most `most` classes: if it is wide, the values that it takes here."""
        if self.n_classes <= 256:
            return self
        self.check(traces)
        seen = np.empty(0, np.uint64)
        for rows in column_spans(traces, self.columns):
            values = self.values({name: traces.column(name, rows) for name in self.columns})
            if len(seen := np.union1d(seen, np.unique(values))) > most:
                raise InputError(
                    f"{self.label} takes more than {most:,} values in {traces.name}, too many to "
                    "make a class of each. Choose the model weight or bit:N, or fit all its bits "
                    "with `regress`."
                )
        return replace(self, levels=tuple(seen.tolist()))

    def check(self, traces: TraceSet, names: tuple[str, ...] = ()) -> None:
        """Refuse its columns, or those of `names`, if they are missing, too short, or too wide."""
        self._require_model()
        for each in self.operands:
            each._require_columns(traces, names or each.columns)
            for name in names or each.columns:
                if each.fits != (traces.identity, each.span):
                    bits_needed(traces, name, ALL if each.cipher else each.span, each.column_bits)

    def _require_columns(self, traces: TraceSet, names: tuple[str, ...]) -> None:
        if self.cipher:
            require_cipher(traces, self.name, self.cipher, names)
        elif (last := self.first_part + self.n_parts - 1) >= (
            width := count_parts(self.name, traces)
        ):
            raise InputError(
                f"column '{self.name}' of {traces.name} has no byte {last}. Choose from 0 to "
                f"{width - 1}."
            )
        for name in names:
            if traces.require_column(name).dtype.kind not in "biuf":
                raise InputError(
                    f"column '{name}' of {traces.name} holds text. Give it as numbers from 0 to "
                    "255."
                )

    def usable(self, traces: TraceSet) -> TraceSet:
        """Return the traces that can be profiled, without a fixed input's and blank ends.

        It warns of a wrong key. The columns' values are left to `check`, which reads them all, and
        which the runner calls.
        """
        usable = without_unfilled_ends(traces)
        for text in split_operands(self.label, traces):
            meant = self._parse_parts(text, traces)
            meant._require_columns(traces, meant.columns)
            if meant.cipher:
                usable = _with_random_input(usable, meant.cipher, meant.columns)
        signed = (each for each in self.operands if each.sign_assumed)
        return _warned(usable, [notices.sign_width(each.name, each.width) for each in signed])

    def values(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the parts seen through the model, unsigned: traces x `n_parts`.

        They are uint8, but for the values of a variable that is wider.
        """
        patterns = (each._patterns(columns) for each in self.operands)
        return modelled(reduce(np.bitwise_xor, patterns), self.model)

    def _patterns(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        arrays = [columns[name].reshape(len(columns[name]), -1) for name in self.columns]
        if self.intermediate:
            text, key = (array.astype(np.uint8) for array in arrays)
            if (key == key[0]).all():  # One key schedule then serves the batch.
                key = key[0]
            arrays = [self.intermediate.compute(text, key)]
        parts = arrays[0][:, self.span]
        # A cast between integers wraps to two's complement; one from a negative float is undefined.
        whole = parts.astype(np.int64) if parts.dtype.kind == "f" else parts
        return whole.astype(np.min_scalar_type((1 << self.width) - 1), order="C")

    def bits(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the bits of `values`, lowest first: traces x (`n_parts` x `width`)."""
        values = self.values(columns)[..., np.newaxis]
        bits = np.unpackbits(values.view(np.uint8), axis=2, count=self.width, bitorder="little")
        return bits.reshape(len(values), -1)

    def part_classes(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the class of each part: its value, or that value's place among the `levels`."""
        values = self.values(columns)
        if not self.levels:
            return values
        places = np.array(self.levels, values.dtype).searchsorted(values)
        return places.astype(np.min_scalar_type(len(self.levels) - 1))

    def classes(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each trace's class, which is that of the first part."""
        return self.part_classes(columns)[:, 0]


def _with_random_input(traces: TraceSet, cipher: Cipher, columns: tuple[str, ...]) -> TraceSet:
    usable = without_fixed_input(traces, columns)
    # Where the text never changes, it is the key that is fixed or random.
    usable = without_fixed_input(traces, columns[::-1]) if usable is traces else usable
    return _warned(usable, key_notices(usable, cipher))


def _warned(traces: TraceSet, warnings: list[Notice]) -> TraceSet:
    if new := [each for each in warnings if each not in traces.warnings]:
        traces = TraceView(traces)  # The caller's own set keeps its warnings.
        traces.warn(*new)
    return traces

"""The `argument` tables of a spec: what each argument is, how it is shared, and where it lies."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from ....emulation.calling.arguments import Argument, EncodedArgument, Role
from ....emulation.calling.parameters import ArgumentPart, Passing
from ....runtime.sections import Section, config_key

LARGEST_ARGUMENT = 1 << 24
# Takes a reference to a function, and the key that holds it.
Loader = Callable[[str, str], Callable[..., Any]]
_PLACE_KEYS = {"name", "symbol", "by_value", "offset", "pointer"}
_COMMON_KEYS = {*_PLACE_KEYS, "role", "width", "count", "signed", "stride"}
_SHARING_KEYS = {
    "shares", "sharing", "modulus", "bits", "centred", "rotated", "encode", "decode", "interleaved",
    "share_stride",
}  # fmt: skip
_KEYS = {
    "secret": {*_COMMON_KEYS, *_SHARING_KEYS, "below", "becomes", "value"},
    "public": {*_COMMON_KEYS, "value"},
    "random": {*_COMMON_KEYS, "modulus", "bits", "centred"},
    "output": {*_COMMON_KEYS, *_SHARING_KEYS, "returned"} - {"by_value"},
}


class SharingSpec(Section):
    """These keys say how shares give their value."""

    sharing: Literal["boolean", "arithmetic"] = config_key(
        "boolean", "`boolean` shares give their value by XOR, and `arithmetic` shares by addition."
    )
    modulus: int | None = config_key(
        None,
        "The modulus of arithmetic shares, or the limit of a `random` argument. By default it "
        "is 2 to the power of `bits`. Shares that the function leaves need not be reduced.",
        ge=2,
    )
    bits: int | None = config_key(
        None,
        "How many low bits each share or random element has; by default, all. The others are "
        "zero on the way in, and ignored on the way out.",
        ge=1,
    )
    signed: bool = config_key(
        False, "The C type is signed, so a share whose top bit is set counts as negative."
    )
    centred: bool = config_key(
        False,
        "Arithmetic shares are given around zero, as from -1664 to 1664 modulo 3329, and not "
        "from zero up.",
    )
    rotated: list[int] = config_key(
        [], "For Boolean shares, how many bits each is rotated to the left, such as `[0, 2]`."
    )
    decode: str | None = config_key(
        None,
        "For a sharing of your own, `FILE.py:function` or `module:function`. It takes a list of "
        "shares, each a NumPy array of traces by elements, and returns the values. It runs "
        "with your rights, and a cluster's workers need its file at the same path.",
        names="code",
    )

    def check(self, own: "MemberSpec") -> None:
        """Refuse a sharing that does not fit the argument."""
        given, bits = set(self.given_keys()), 8 * own.width
        if self.decode and (stray := sorted(given & {"sharing", "modulus", "centred", "rotated"})):
            raise ValueError(f"`decode` takes the place of `{stray[0]}`. Leave that out")
        if self.modulus and own.role != "random" and self.sharing == "boolean":
            raise ValueError(
                '`modulus` needs sharing = "arithmetic". Add that, or write `below` for Boolean '
                "shares of a smaller value"
            )
        if self.modulus and self.modulus > 1 << min(32, bits):
            raise ValueError("`modulus` must fit the element, and 32 bits. Check it and `width`")
        if self.bits and (self.modulus or self.bits > bits):
            raise ValueError(f"`bits` can be at most {bits}, and takes the place of `modulus`")
        if self.centred and not self.modulus_for(own):
            raise ValueError('`centred` needs sharing = "arithmetic" and a `modulus`. Add them')
        overflows = 1 << bits - 1 < (self.modulus or 0) < 1 << bits
        if overflows and self.signed and not self.centred and own.role != "output":
            raise ValueError("`signed` shares cannot reach that `modulus`. Add centred = true")
        if self.rotated and (self.sharing != "boolean" or len(self.rotated) != own.shares):
            raise ValueError(
                f"`rotated` is for Boolean shares, and needs a number for each of the {own.shares}"
            )

    def modulus_for(self, own: "MemberSpec") -> int | None:
        is_arithmetic = self.sharing == "arithmetic"
        return self.modulus or (1 << (self.bits or 8 * own.width) if is_arithmetic else None)

    def shared(self, name: str, own: "MemberSpec", load: Loader) -> Argument:
        assert own.role
        plain = Argument(name, own.role, own.width, own.count, own.shares, self.modulus_for(own))
        signed = (
            self.signed or self.centred or (own.signed and "signed" not in self.model_fields_set)
        )
        keys = vars(plain) | {
            "interleaved": own.interleaved,
            "signed": signed,
            "centred": self.centred,
            "bits": self.bits,
            "rotated": tuple(each % (self.bits or 8 * own.width) for each in self.rotated),
        }
        if not self.decode:
            return Argument(**keys)
        encode = load(own.encode, f"`encode` of {name}") if own.encode and own is self else None
        return EncodedArgument(
            **keys, encode=encode, decode=load(self.decode, f"`decode` of {name}")
        )


class MemberSpec(SharingSpec):
    """Each holds a value, or with `share_of` one more share of another table's value."""

    name: str | None = config_key(
        None,
        "A name for messages, for `share_of`, and for the columns of `--save`.",
        pattern=r"^[A-Za-z_]\w*$",
    )
    role: Role | None = config_key(
        None,
        "A `secret` is fixed in one group and random in the other, and freshly shared for each "
        "trace. A `public` argument has its `value` in all traces. A `random` one is a fresh "
        "mask that no attacker knows. An `output` starts as zeros.",
    )
    share_of: str | None = config_key(
        None,
        "In place of `role`: this table holds the next share of the argument that it names. "
        "That argument's table then holds only share 0, but gives `shares` for all. Outside its "
        "struct, a member is named as `p.mask`.",
    )
    width: Literal[1, 2, 4, 8] = config_key(
        4, "The bytes in one element, such as 2 for `uint16_t`."
    )
    count: int = config_key(1, "How many elements one share has.", ge=1)
    shares: int = config_key(
        1,
        "How many shares each element has. A secret needs this. Give it for an output too, so "
        "that the result is checked.",
        ge=1,
        le=256,
    )
    below: int | None = config_key(
        None,
        "Each element of the secret is less than this, as for Boolean shares of a number modulo "
        "3329. The shares keep their full range.",
        ge=2,
        le=1 << 32,
    )
    becomes: SharingSpec | None = config_key(
        None,
        "For a secret that is converted in place, the sharing in which the function leaves it.",
    )
    encode: str | None = config_key(
        None,
        "The inverse of `decode`, which a secret needs too. It is called as `encode(values, "
        "random)`, and returns the list of shares. It must take all randomness from "
        "`random(n)`, which gives an array that is uniform below n, or without n over all of "
        "`width`.",
        names="code",
    )
    value: int | list[int] | str | None = config_key(
        None,
        "A number, a list of elements, or the bytes in hex as they lie in memory. A `public` "
        "argument needs one. A secret with a value is taken for a key: both groups have it, "
        "under fresh masks.",
    )
    interleaved: bool = config_key(
        False, "The layout is `x[count][shares]`, and not `x[shares][count]`."
    )
    offset: int | None = config_key(
        None, "The bytes before the first element. Each member of a struct needs this.", ge=0
    )
    stride: int | None = config_key(
        None, "The bytes from one element to the next. By default there is no gap.", ge=1
    )
    share_stride: int | None = config_key(
        None, "The bytes from one share to the next. By default there is no gap.", ge=1
    )
    pointer: bool = config_key(False, "For a member of a struct: it is a pointer to the value.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        kind, keys = self.kind()
        if stray := sorted(self.model_fields_set - keys):
            raise ValueError(f"{kind} takes no `{stray[0]}`. Leave it out")
        if self.share_of or not self.role:
            return self
        if self.role == "secret" and "shares" not in self.model_fields_set:
            raise ValueError("a secret needs `shares`. Write shares = 1 if it is not masked")
        if self.role == "public" and self.value is None:
            raise ValueError(
                "a public argument needs a `value`, as zeros can hide a leak. If it varies, write "
                'role = "random"'
            )
        if bool(self.encode) != bool(self.decode) and (self.encode or self.role == "secret"):
            raise ValueError("give both `encode` and `decode`, so that each checks the other")
        for each in filter(None, (self, self.becomes)):
            each.check(self)
        if (self.below or 0) > (self.modulus or 1 << (self.bits or 8 * self.width)):
            raise ValueError("`below` is more than its shares can hold. Check it and `width`")
        if self.width * self.count * self.shares > LARGEST_ARGUMENT:
            raise ValueError(f"an argument may have {LARGEST_ARGUMENT:,} bytes. Lower `count`")
        self._bytes()
        return self

    def kind(self) -> tuple[str, set[str]]:
        """Say what sort of table this is, and which keys that takes."""
        if self.share_of:
            return "a `share_of` another argument", {*_COMMON_KEYS, "share_of", "returned"}
        if not self.role:
            raise ValueError("`role` is missing. Add it: secret, public, random or output")
        return f"the role '{self.role}'", _KEYS[self.role]

    def argument(self, name: str, load: Loader) -> Argument:
        becomes = self.becomes and self.becomes.shared(name, self, load)
        own = self.shared(name, self, load)
        return replace(own, value=self._bytes(), below=self.below, becomes=becomes)

    def part(self, argument: Argument, shares: range, offset: int) -> ArgumentPart:
        """What is not given follows from the rest, with no gap between."""
        if self.interleaved:
            share_stride = self.share_stride or argument.width
            stride = self.stride or share_stride * len(shares)
        else:
            stride = self.stride or argument.width
            share_stride = self.share_stride or stride * argument.count
        return ArgumentPart(argument, shares, offset, stride, share_stride)

    def _bytes(self) -> bytes | None:
        if self.value is None:
            return None
        if isinstance(self.value, str):
            content = parse_hex(self.value)
        else:
            elements = [self.value] * self.count if isinstance(self.value, int) else self.value
            span = 1 << 8 * self.width
            if not all(-span // 2 <= each < span for each in elements):
                raise ValueError(f"`value` does not fit in {self.width} bytes. Check `width`")
            modulus = self.modulus_for(self) or span
            content = b"".join((each % modulus).to_bytes(self.width, "little") for each in elements)
        if content is None or len(content) != self.width * self.count:
            raise ValueError(
                f"`value` must be {self.count} element(s), or {self.width * self.count} bytes in "
                "hex. Check it, `width` and `count`"
            )
        limit = self.below or (self.bits and 1 << self.bits)
        if limit and int(np.frombuffer(content, f"<u{self.width}").max()) >= limit:
            raise ValueError(f"`value` must be less than {limit:,}, as `below` or `bits` says")
        return content


class ArgumentSpec(MemberSpec):
    """By default, the function gets a pointer to `x[shares][count]`."""

    by_value: bool = config_key(
        False,
        "Pass an integer for each share, in place of one pointer. A struct of up to 8 bytes can "
        "go by value too.",
    )
    symbol: str | None = config_key(None, "Use the global variable of this name, and pass nothing.")
    returned: bool = config_key(
        False,
        "This output is the return value, of up to 8 bytes. A struct that is returned through a "
        "hidden pointer is the first argument instead.",
    )
    members: list[MemberSpec] = config_key(
        [], "If the argument is a struct, a table for each of its members."
    )
    size: int | None = config_key(
        None,
        "The bytes of a struct. By default it ends with its last member.",
        ge=1,
        le=LARGEST_ARGUMENT,
    )

    @model_validator(mode="after")
    def _lies_in_one_place(self) -> Self:
        if self.by_value + bool(self.symbol) + self.returned > 1:
            raise ValueError("give only one of `by_value`, `symbol` and `returned`")
        if self.by_value and {*self.given_keys()} & {"count", "offset", "stride", "share_stride"}:
            raise ValueError("only one element can go `by_value`. Use a pointer, or `members`")
        if self.pointer:
            raise ValueError("`pointer` is for `members`. An argument is one, unless `by_value`")
        if any(each.offset is None for each in self.members):
            raise ValueError("each of the `members` needs its `offset`, in bytes")
        if self.passing != "pointer" and any(each.pointer for each in self.members):
            raise ValueError("a member can be a `pointer` only if the struct is passed by one")
        return self

    def kind(self) -> tuple[str, set[str]]:
        if self.members:
            return "a struct", {"name", "members", "size", "symbol", "by_value", "returned"}
        return super().kind()

    @property
    def passing(self) -> Passing:
        if self.symbol:
            return "symbol"
        return "value" if self.by_value else "returned" if self.returned else "pointer"


def parse_hex(text: str) -> bytes | None:
    """Return the bytes, or None for a text that is not hex.

    >>> parse_hex("0x00 FF"), parse_hex("abc")
    (b'\\x00\\xff', None)
    """
    digits = "".join(text.split()).lower().removeprefix("0x")
    return bytes.fromhex(digits) if re.fullmatch("([0-9a-f]{2})+", digits) else None

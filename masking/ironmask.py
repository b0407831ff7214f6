"""Reads a gadget in the text format of IronMask."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from ..errors import InputError
from ..runtime import limits
from .graph import Gadget, OperationKind, Tracer, Word

_NAME = r"[^\W\d][\w']*"
_HEADER = re.compile(r"#(\s*)(shares|order|in|out|randoms|car)(?:[\s:=]+|$)([^#]*)", re.IGNORECASE)
_EXAMPLES = {"shares": "#shares 2", "in": "#in a b", "out": "#out c", "randoms": "#randoms r0"}
# The loosest binding first.
_OPERATORS = ((OperationKind.XOR, ("+", "^")), (OperationKind.AND, ("*", "&")))
# IronMask's ![ ] is a register.
_BRACKETS = {"(": ")", "![": "]"}


@dataclass(frozen=True)
class _Header:
    line: int
    words: list[str]


def parse_gadget(name: str, text: str) -> tuple[Gadget, int | None]:
    """Return the gadget that `text` describes, and its `#order` if it has one.

    The format is that of IronMask, by Belaïd, Mercadier, Rivain and Taleb. The headers are
    `#shares`, `#in` and `#out`, and optionally `#randoms` and `#order`. Each other line assigns a
    name. `+` or `^` is XOR, `*` or `&` is AND, which binds first, and `~` is NOT. Brackets group,
    and `![ ]` is a register. There are no constants. Comments start with `#` or `//`.

    To assign a name again marks an overwrite, and an output is the last value of its name. Every
    intermediate value can be probed: in a witness, `t (line 6, step 1)` is the first operation
    of line 6.

    >>> text = "#shares 2\\n#in x\\n#out y\\n#randoms r\\ny0 = x0 + r\\ny1 = x1 + r"
    >>> parse_gadget("refresh", text)[0].random_values
    1
    """
    lines = [line.strip() for line in re.split(r"\r\n?|\n", text.lstrip("\ufeff"))]
    headers = _Headers(name, lines)
    shares = headers.number("shares", 2, limits.SHARES)
    order = headers.number("order", 1, shares - 1) if "order" in headers.found else None
    statements = [
        (number, statement.strip())
        for number, line in enumerate(lines, 1)
        for statement in re.split(r"#|//", line)[0].split(";")
        if statement.strip()
    ]

    body = _Body(name, Tracer(shares, packed=False))
    for sharing in headers.names("in"):
        body.declare(headers.found["in"].line, body.tracer.input(sharing))
    if "randoms" in headers.found:
        randoms = [body.tracer.random(random) for random in headers.names("randoms", fewest=0)]
        body.declare(headers.found["randoms"].line, randoms)
    body.run(statements)
    outputs = {
        sharing: [body.output(headers.found["out"].line, f"{sharing}{i}") for i in range(shares)]
        for sharing in headers.names("out")
    }
    return body.tracer.finish(name, **outputs), order


def _error(name: str, line: int, message: str) -> InputError:
    return InputError(f"{name}, line {line}: {message}")


class _Headers:
    def __init__(self, name: str, lines: list[str]) -> None:
        self.name = name
        self.found: dict[str, _Header] = {}
        spaced: dict[str, _Header] = {}
        for number, line in enumerate(lines, 1):
            if match := _HEADER.match(line):
                key = match[2].lower()
                header = _Header(number, re.findall(r"[^\s,;]+", match[3].partition("//")[0]))
                if match[1]:
                    spaced.setdefault(key, header)
                elif self.found.setdefault(key, header) is not header:
                    raise _error(name, number, f"#{key} is given twice. Keep one such line.")
        # `# in this gadget ...` is a comment, so a spaced header counts only for want of another.
        if "shares" not in self.found:
            self.found = spaced | self.found
        for key in ("shares", "in", "out"):
            if key not in self.found:
                raise InputError(
                    f"{name} has no #{key} line. A gadget in IronMask's format needs one, such as "
                    f"`{_EXAMPLES[key]}`, with no space after the #."
                )
        if (field := self.found.get("car")) and field.words != ["2"]:
            raise _error(name, field.line, "only Boolean masking can be verified. Give #car 2.")

    def number(self, key: str, lowest: int, highest: int) -> int:
        header = self.found[key]
        text = " ".join(header.words)
        if not re.fullmatch(r"[0-9]{1,9}", text) or not lowest <= int(text) <= highest:
            message = f"#{key} is {text!r}. Give one whole number from {lowest} to {highest}."
            raise _error(self.name, header.line, message)
        return int(text)

    def names(self, key: str, fewest: int = 1) -> list[str]:
        header = self.found[key]
        if len(header.words) < fewest or not all(re.fullmatch(_NAME, w) for w in header.words):
            message = f"#{key} is not a list of names. Write it like `{_EXAMPLES[key]}`."
            raise _error(self.name, header.line, message)
        return header.words


class _Body:
    """Traces the statements. A name stands for the value that it was last given."""

    def __init__(self, name: str, tracer: Tracer) -> None:
        self.name, self.tracer = name, tracer
        self.values: dict[str, Word] = {}
        self.assigned: set[str] = set()
        self.line = 0
        self.tokens: list[str] = []

    def declare(self, line: int, words: list[Word]) -> None:
        for word in words:
            if self.values.setdefault(word.name, word) is not word:
                message = f"{word.name} names two input shares or randoms. Rename one."
                raise _error(self.name, line, message)

    def run(self, statements: list[tuple[int, str]]) -> None:
        uses = Counter([*self.values, *(text.partition("=")[0].strip() for _, text in statements)])
        for self.line, text in statements:
            target, equals, formula = (part.strip() for part in text.partition("="))
            if not equals or not re.fullmatch(_NAME, target):
                raise self._malformed(f"{text[:40]!r} is not an assignment to a name")
            self.tokens = re.findall(rf"{_NAME}|!\[|\w+|\S", formula)[::-1]
            if sum(token in (*_BRACKETS, "~") for token in self.tokens) > limits.GADGET_BRACKETS:
                raise self._malformed("there are too many brackets")
            start = len(self.tracer.operations)
            value = self._expression(0)
            if self.tokens:
                raise self._malformed(f"{self.tokens[-1]!r} is not understood here")
            self._name_operations(start, target, ambiguous=uses[target] > 1)
            self.values[target] = (
                value.over(self.values[target]) if target in self.values else value
            )
            self.assigned.add(target)

    def output(self, line: int, share: str) -> Word:
        if share not in self.assigned:
            message = f"the output share {share} is never assigned. Assign it, or correct #out."
            raise _error(self.name, line, message)
        return self.values[share]

    def _name_operations(self, start: int, target: str, *, ambiguous: bool) -> None:
        """A statement's last operation takes its target's name, and the others a step number."""
        operations = self.tracer.operations
        made = range(start, len(operations))
        gates = [at for at in made if operations[at].kind is not OperationKind.REGISTER]
        for step, position in enumerate(gates, 1):
            if step < len(gates):
                label = f"{target} (line {self.line}, step {step})"
            else:
                label = f"{target} (line {self.line})" if ambiguous else target
            operations[position] = replace(operations[position], name=label)

    def _expression(self, level: int) -> Word:
        if level == len(_OPERATORS):
            return self._operand()
        kind, signs = _OPERATORS[level]
        value = self._expression(level + 1)
        while self.tokens and self.tokens[-1] in signs:
            self.tokens.pop()
            value = self.tracer.record(kind, "", value, self._expression(level + 1))
        return value

    def _operand(self) -> Word:
        if not self.tokens:
            raise self._malformed("the statement ends too soon")
        token = self.tokens.pop()
        if token in _BRACKETS:
            value = self._expression(0)
            if not self.tokens or self.tokens.pop() != _BRACKETS[token]:
                raise self._malformed(f"{token!r} is not closed")
            return value.registered() if token == "![" else value
        if token == "~":
            return ~self._operand()
        if not re.fullmatch(_NAME, token):
            raise self._malformed(f"{token!r} is not understood here")
        if token not in self.values:
            raise _error(
                self.name,
                self.line,
                f"{token} has no value yet. Assign it first, or list it in #randoms; input shares "
                f"are numbered 0 to {self.tracer.shares - 1}, and letter case counts in names.",
            )
        return self.values[token]

    def _malformed(self, cause: str) -> InputError:
        fix = "Write names joined by + and *, as in `t = a0 * b1`, with no constants."
        return _error(self.name, self.line, f"{cause}. {fix}")

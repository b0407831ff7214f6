"""Builds each firmware at each share count, and keeps only what it cost."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...emulation import cycles
from ...errors import InputError, Notice, notices
from ...firmware import registry
from ...traces.progress import progress
from ...traces.staging import require_free
from ..building import build
from .comparison import FILES, Comparison, Row


@dataclass(frozen=True)
class _Choice:
    """One line of the plot. `shares` is (None,) where the name fixes them."""

    name: str
    profile: str
    board: str
    is_modelled: bool
    shares: tuple[int | None, ...]


def compare(
    firmware: str | Iterable[str],
    folder: str | Path | None = None,
    *,
    shares: int | Iterable[int] | None = None,
    board: str | None = None,
    random_cycles: int | None = None,
    compiler: str = "zig",
    overwrite: bool = False,
) -> Comparison:
    """Build, check and measure each firmware, given as NAME or NAME:PROFILE.

    Each is built at those of `shares` that it can have, by default at all. `board` and
    `random_cycles` go to those that take them. `folder` gets the table and the plot.
    """
    names = [firmware] if isinstance(firmware, str) else list(firmware)
    if not names:
        raise InputError(f"there is nothing to compare. Choose from {', '.join(registry.NAMES)}.")
    shares = [shares] if isinstance(shares, int) else shares
    wanted = None if shares is None else sorted(set(shares))
    choices = list(dict.fromkeys(_choice(name, wanted, board) for name in names))
    if board is not None and all(choice.board != board for choice in choices):
        families = (registry.family_of(choice.name) for choice in choices)
        boards = dict.fromkeys(each for family in families for each in family.boards)
        raise InputError(f"none of these has the board '{board}'. Choose from {', '.join(boards)}.")
    if random_cycles is not None and not any(choice.is_modelled for choice in choices):
        raise InputError("none of these has a cycle model. Leave out --random-cycles.")
    if folder is not None:
        require_free((Path(folder, name) for name in FILES), overwrite=overwrite)

    rows = []
    with progress("Building", sum(len(choice.shares) for choice in choices), "builds") as advance:
        for choice in choices:
            for count in choice.shares:
                with tempfile.TemporaryDirectory(prefix="leakgauge-") as scratch:
                    built = build(
                        choice.name,
                        scratch,
                        shares=count,
                        profile=choice.profile,
                        board=choice.board,
                        random_cycles=random_cycles if choice.is_modelled else None,
                        compiler=compiler,
                    )
                rows.append(Row.of(built))
                advance(1)
    comparison = Comparison(tuple(rows), _warnings(rows, wanted, board))
    if folder is not None:
        comparison.save(folder, overwrite=overwrite)
    return comparison


def _choice(text: str, wanted: Sequence[int] | None, board: str | None) -> _Choice:
    name, colon, profile = text.partition(":")
    family = registry.family_of(name)
    profile, boards = family.profile(name, profile if colon else None), family.boards
    counts = tuple(count for count in sorted(family.shares) if wanted is None or count in wanted)
    if family.shares and not counts:
        raise InputError(
            f"{name} has none of those share counts. Give --shares one of "
            f"{', '.join(map(str, sorted(family.shares)))}."
        )
    own = board if board and board in boards else next(iter(boards))
    is_modelled = boards[own].cpu in cycles.MODELS
    return _Choice(name, profile, own, is_modelled, counts or (None,))


def _warnings(
    rows: Sequence[Row], wanted: Sequence[int] | None, board: str | None
) -> tuple[Notice, ...]:
    warnings = []
    for row in rows:
        name, built = row.firmware, {each.shares for each in rows if each.firmware == row.firmware}
        if missing := [count for count in wanted or () if count not in built]:
            warnings.append(notices.shares_left_out(name, missing, built))
        if board is not None and board != row.board:
            warnings.append(notices.other_board(name, board, row.board))
        if row.flaw:
            warnings.append(Notice(notices.teaching_example.code, row.flaw))
    return tuple(dict.fromkeys(warnings))

"""`key_rank`: the key's rank, its search and the experiments, on scores from elsewhere."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from ....errors import InputError
from ....errors.wording import counted
from ....runtime.settings import Option, documented
from ....traces import Scale, TraceSet, open_traces
from ....traces.arrays import ArrayTraces
from ....traces.formats.lazy import whole
from ....traces.inputs.opening import TraceSource
from ....traces.traceset import TraceOrigin
from ....traces.views import Selection, WithColumns
from ...results import TraceSummary, frozen
from ...variables import ModelName
from ...variables.models import modelled
from ..ranking.guess_scores import GuessScores, history_counts
from ..recovery.procedure import RecoverySettings, experiment_ranges, from_scores
from ..recovery.result import KeyRecovery
from ..targets import KeyParts, unit_of
from .reading import GivenKey, GivenScores, Kind, guesses_of

# The scores that are read at a time.
BLOCK_SCORES = 1 << 20
# The counts of traces, in each decade, at which the sums are noted.
STEPS = (10, 12, 15, 18, 22, 26, 32, 38, 46, 56, 68, 83)
COLUMN = "scores"


@dataclass(frozen=True, kw_only=True)
class KeyRankSettings(RecoverySettings):
    kind: Annotated[
        Kind | None,
        Option(
            "probabilities, or log for their logarithms and for logits. Needed where the scores "
            "do not show it.",
            "KIND",
            written=str,
        ),
    ] = None
    variable: Annotated[
        str | None, Option("The scores are of this intermediate's values, such as sbox:2.", "V")
    ] = None
    model: ModelName = "value"
    by_guess: Annotated[
        bool, Option("With --variable: the scores are of its key guesses, not of its values.")
    ] = False
    scores_dataset: Annotated[
        str | None, Option("The array of scores, where their file holds several.", "NAME")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in (None, "probabilities", "log"):
            raise InputError(f"kind cannot be {self.kind!r}. Give probabilities or log.")
        if self.model != "value" and not self.of_values:
            raise InputError("--model is for scores of the values of a --variable. Leave it out.")
        if self.known and not self.variable:
            raise InputError("--known is for scores of a --variable. Name it, or leave this out.")

    @property
    def of_values(self) -> bool:
        return bool(self.variable) and not self.by_guess


@dataclass(frozen=True)
class ScoredParts:
    """Parts of a key of which nothing is known but their scores."""

    parts: range
    n_guesses: int

    @property
    def unit(self) -> str:
        return unit_of(self.n_guesses)

    def __str__(self) -> str:
        return f"{counted(len(self.parts), self.unit)} of a key"


@dataclass(frozen=True, eq=False)
class KeyRankResult(KeyRecovery):
    """What `key_rank` found. On the key and its rank, it has all that a `CpaResult` has.

    `scores` are natural-log likelihoods, as parts x guesses. `kind` says how the given scores were
    read: as `probabilities` or as `log`.
    """

    title = "Key rank"

    kind: Kind = field(kw_only=True)
    by_trace: bool = field(kw_only=True)

    @property
    def key(self) -> str | None:
        """With no variable, it is the best guesses themselves, if there are several."""
        if isinstance(self.target, KeyParts) or len(self.guesses) == 1:
            return super().key
        width = len(f"{self.target.n_guesses - 1:x}")
        return "".join(f"{guess:0{width}x}" for guess in self.guesses)

    def _search_sentence(self) -> str:
        if isinstance(self.target, KeyParts):
            return super()._search_sentence()
        return "No key is tried, since no variable names the cipher."

    def method(self) -> str:
        kind = "logarithms" if self.kind == "log" else self.kind
        traces = f", in {counted(self.n_traces, 'trace')}" * self.by_trace
        return f"Scores of {self.target}, read as {kind}{traces}."

    def facts(self) -> dict[str, Any]:
        untold = {} if self.by_trace else {"n_traces": None, "rank_history": None}
        return super().facts() | {"kind": self.kind} | untold


@documented(KeyRankSettings)
def key_rank(
    scores: str | Path | ArrayLike,
    key: GivenKey | None = None,
    *,
    traces: TraceSource | None = None,
    columns: dict[str, Any] | None = None,
    **options: Any,
) -> KeyRankResult:
    """Rank a key by scores of parts x guesses, or of traces x parts x guesses.

    `key` has the right guess for each part. With a `variable` it is the cipher's key, and the
    scores are of that variable's values, whose texts come from `traces` or from `columns`.

    >>> scores = [[0.5, 0.3, 0.2], [0.9, 0.06, 0.04]]
    >>> key_rank(scores, [0, 1]).log2_rank
    KeyRank(low=2.0, high=2.0)
    """

    def opened(source: TraceSource, key: Any) -> TraceSet:
        return open_traces(source, columns=columns, key=key)

    return rank_scores(scores, key, traces, opened, KeyRankSettings(**options))


def rank_scores(
    source: str | Path | ArrayLike,
    key: GivenKey | None,
    traces: Any,
    opened: Callable[[Any, Any], TraceSet],
    settings: KeyRankSettings,
) -> KeyRankResult:
    """`opened` takes `traces`, or else a set with a row for each row of scores, and a key."""
    given = GivenScores.open(source, settings.scores_dataset, settings.kind)
    shape, variable, right = given.array.shape, settings.variable, None
    if not variable and key is not None:
        # Two axes with a key of one part are traces x guesses.
        right = guesses_of(key, shape[-1], [shape[-2], 1][: 4 - len(shape)])
    by_trace = (
        len(shape) == 3 or settings.of_values or (right is not None and len(right) < shape[0])
    )
    if traces is not None and not variable:
        raise InputError("traces serve only scores of a --variable. Name it, or leave them out.")
    texts = opened(_rows(given, by_trace) if traces is None else traces, key if variable else None)
    if traces is not None and by_trace:
        texts = _with_scores(texts, given)
    n_parts = shape[-2] if len(shape) == 3 or not by_trace else 1
    target = ScoredParts(range(n_parts), shape[-1])
    if variable:
        target = KeyParts.parse(variable, settings.model, texts, known=settings.known)
        _require_fit(given, target, n_parts, settings)
        if settings.of_values:
            target.check(texts)
        right = target.right_guesses(texts)
    if settings.experiments is not None and not by_trace:
        raise InputError(
            f"{given.name} has no scores for single traces, which experiments take. "
            "Give them as traces x parts x guesses."
        )
    ranges = experiment_ranges(given.name, len(texts), settings.experiments, right, 1)
    values_of = target if isinstance(target, KeyParts) and settings.of_values else None
    if by_trace:
        found = _added(given, texts, values_of, history=settings.history)
    else:
        logs = given.logs(whole(given.array), to_be_added=False)
        found = GuessScores(np.ones(1, int), frozen(logs[np.newaxis]), TraceSummary.of(texts))
    repeats = (_added(given, Selection(texts, each), values_of, history=True) for each in ranges)
    assert given.kind
    result = partial(KeyRankResult, kind=given.kind, by_trace=by_trace)
    return from_scores(result, found, repeats, target, texts, right, settings)


def _rows(given: GivenScores, by_trace: bool) -> TraceSet:
    """Return a set without samples to speak of, to which texts attach as to any other."""
    samples = np.broadcast_to(np.int8(0), (given.array.shape[0] if by_trace else 1, 1))
    rows = ArrayTraces(TraceOrigin(given.name), samples, {}, Scale())
    return _with_scores(rows, given) if by_trace else rows


def _with_scores(traces: TraceSet, given: GivenScores) -> TraceSet:
    if given.array.shape[0] != len(traces):
        raise InputError(
            f"{given.name} has {given.array.shape[0]:,} rows, but {traces.name} has "
            f"{len(traces):,} traces. Choose those that were scored with --traces A:B; or, for "
            "scores that are summed over the traces already, give --by-guess."
        )
    return WithColumns(traces, {COLUMN: given.array})


def _require_fit(
    given: GivenScores, target: KeyParts, n_parts: int, settings: KeyRankSettings
) -> None:
    width = target.n_guesses
    if settings.of_values:
        width = int(modelled(target.guess.by_input(), settings.model).max()) + 1
    if (n_parts, given.array.shape[-1]) != (len(target.parts), width):
        what = "values" if settings.of_values else "guesses"
        raise InputError(
            f"{given.name} has the shape {given.array.shape}, but {target} has "
            f"{counted(len(target.parts), target.unit)} with {width:,} {what}. Give traces x "
            f"parts x {what}; or check --variable, --model and --by-guess."
        )


def _added(
    given: GivenScores, traces: TraceSet, values_of: KeyParts | None, *, history: bool
) -> GuessScores:
    """Add up the traces' logarithms, a block at a time, and note the sums along the way."""
    n_traces, width = len(traces), given.array.shape[-1]
    counts = np.array([*(history_counts(STEPS, n_traces - 1) if history else ()), n_traces])
    n_parts = given.array.shape[1] if len(given.array.shape) == 3 else 1
    shape = n_parts, values_of.n_guesses if values_of else width
    block = max(1, BLOCK_SCORES // (n_parts * max(width, shape[1])))
    total, noted = np.zeros(shape), []
    for first in range(0, n_traces, block):
        rows = slice(first, min(first + block, n_traces))
        logs = given.logs(traces.column(COLUMN, rows), to_be_added=True).reshape(-1, n_parts, width)
        if values_of:
            values = values_of.values(
                {name: traces.column(name, rows) for name in values_of.columns}
            )
            logs = np.take_along_axis(logs, modelled(values, values_of.variable.model), axis=2)
        ends = counts[(first < counts) & (counts <= rows.stop)] - first
        for piece, is_end in zip(np.split(logs, ends), [True] * len(ends) + [False], strict=True):
            total = total + piece.sum(axis=0)
            noted += [total] * is_end
    return GuessScores(frozen(counts), frozen(np.array(noted)), TraceSummary.of(traces))

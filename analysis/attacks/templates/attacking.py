"""`attack`: add up each guess's likelihood under the templates, and rank the keys."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ....errors import InputError, notices
from ....runtime.settings import Option
from ....runtime.threads import in_threads, one_blas_thread
from ....traces import Batch, TraceSet
from ...declaration import analysis
from ...results import TraceSummary, frozen, json_of
from ...statistic import AccumulatingStatistic, Curves
from ...variables import Variable
from ..ranking.guess_scores import GuessScores, history_counts
from ..recovery.procedure import RecoverySettings, recover_key
from ..recovery.result import KeyRecovery
from ..targets import KeyParts
from .profile_result import ProfileResult
from .stored import ShareTemplates, load_templates

# The counts of traces, in each decade, at which the guesses are scored along the way.
STEPS = (10, 12, 14, 16, 18, 20, 25, 30, 35, 40, 45, 50, 60, 70, 80, 90)
# With more scores than this in a history, it takes fewer steps.
MOST_SCORES = 1 << 23
# The traces whose level is compared with the profile's.
LEVEL_TRACES = 1_000


@dataclass(frozen=True)
class AttackSettings(RecoverySettings):
    templates: Annotated[
        str | Path | ProfileResult | ShareTemplates,
        Option("The file that `profile` wrote.", "FILE", written=str, is_path=True),
    ]
    _: KW_ONLY
    variable: Annotated[
        str | None,
        Option("The intermediate that the templates are of, if they were made of a column.", "V"),
    ] = None


@dataclass(frozen=True, eq=False)
class AttackResult(KeyRecovery):
    """What `attack` found. On the key and its rank, it has all that a `CpaResult` has.

    `scores` are natural-log likelihood ratios, as parts x guesses, and `templates` are those used.
    A part is `significant` if its best score exceeds log(2 x parts x guesses / alpha). Traces
    without a leak do that with a chance under alpha / 2, however wrong the templates are.
    """

    title = "Profiled attack"

    templates: ShareTemplates = field(kw_only=True, repr=False)

    @property
    def order(self) -> int:
        """The highest statistical order that the templates can use."""
        return self.templates.order * len(self.templates.by_part[0])

    @property
    def suspect_order(self) -> int | None:
        return self.order if self.leakage else None

    @property
    def significant(self) -> np.ndarray:
        """For each part, whether its best score shows a leak, however wrong the templates are.

        Where traces do not depend on a random text, each guess's likelihood ratio has the mean 1,
        so Markov's inequality bounds it. That takes guesses that are XORed to the text.
        """
        is_xored = isinstance(self.target, KeyParts) and self.target.guess.table is not None
        if not is_xored or notices.few_inputs.among(self.notices):
            return super().significant
        return self.scores.max(axis=1) > np.log(2 * self.scores.size / self.alpha)

    def method(self) -> str:
        templates, n_shares = self.templates, len(self.templates.by_part[0])
        return (
            f"Attacked {self.n_traces:,} traces with templates of {templates.variable}"
            f"{f' in {n_shares} shares' * (n_shares > 1)}, learnt from {templates.n_traces:,}."
        )

    def explanation(self) -> str:
        return (
            "A template says how a value shows in a trace. Each guess at a part of the key gives "
            "that value in every trace, and scores by how likely the traces are under it."
        )

    @property
    def assumptions(self) -> list[str]:
        return [
            "The attacked traces are aligned like the profiled ones, and were taken under one key.",
            f"The attack uses {self.templates.variable} alone. Other values, a larger profile or a "
            "better model may succeed in fewer traces.",
        ]

    def facts(self) -> dict[str, Any]:
        own = json_of(self.templates, "variable", "order", "n_traces", "digest")
        return super().facts() | {"variable": self.templates.variable, "templates": own}


@analysis(AttackSettings)
def attack(traces: TraceSet, settings: AttackSettings) -> AttackResult:
    """Find a key with the templates of `profile`. The masks of these traces need not be known.

    `templates` is a result of `profile`, or its file. If they are of an XOR, such as
    `sbox:all^masks:all`, the attack takes those masks as known, and needs their column. They are
    converted to another range of the scope, if both sets are known in volts. One trace counts
    against a guess by a factor of at most a million, so a glitch cannot rule out the key.
    """
    templates = settings.templates
    if isinstance(templates, str | Path):
        templates = load_templates(templates)
    templates = templates.templates if isinstance(templates, ProfileResult) else templates
    target, masks = _target(settings, templates, traces)
    statistic = partial(TemplateScores, templates.in_units_of(traces.scale), target, masks)
    result = partial(AttackResult, templates=templates)
    return recover_key(templates.points_of(traces), target, settings, statistic, result)


def _target(
    settings: AttackSettings, templates: ShareTemplates, traces: TraceSet
) -> tuple[KeyParts, list[Variable]]:
    """Return the intermediate, and the known masks that the variable XORs it with."""
    first, *others = (settings.variable or templates.variable).split("^")
    try:
        target = KeyParts.parse(first, "value", traces, known=settings.known)
    except InputError as error:
        raise InputError(
            f"{error} If the templates' {templates.variable} holds one, name it with --variable."
        ) from error
    n_parts, bits = len(templates.by_part), templates.n_values.bit_length() - 1
    if len(target.parts) != n_parts or target.variable.width > bits:
        raise InputError(
            f"the templates are of {n_parts} x {bits} bits, and {target.variable.label} has "
            f"{len(target.parts)} x {target.variable.width}. Name as many parts, as in sbox:2."
        )
    return target, [Variable.parse_run(each, "value", traces) for each in others]


class TemplateScores(AccumulatingStatistic[GuessScores]):
    """Sums each guess's log-likelihood over each stretch of traces between two steps.

    The runner's milestones would cut the first batch into a hundred small ones.
    """

    stored_name = "TemplateScores"
    task = "Scoring key guesses"
    can_grow = False

    def __init__(
        self,
        templates: ShareTemplates,
        target: KeyParts,
        masks: list[Variable],
        *,
        history: bool = True,
        experiment: bool = False,
    ) -> None:
        super().__init__()
        self._given = self._templates = templates
        self._target, self._masks, self._history = target, masks, history or experiment
        self._counts, self._last_indices, self._shifted = [], np.zeros(0, int), False

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self._target.columns, *(name for each in self._masks for name in each.columns))

    @property
    def settings(self) -> dict[str, Any]:
        values = [str(self._target), *(each.label for each in self._masks)]
        return {"templates": self._templates.digest, "values": values, "steps": self._counts}

    @property
    def bytes_per_sample(self) -> int:
        return 1

    @property
    def _shape(self) -> tuple[int, int, int]:
        return len(self._counts), len(self._target.parts), self._target.n_guesses

    def bytes_for_pairs(self, n_samples: int) -> int:
        return 16 * int(np.prod(self._shape))

    def check(self, traces: TraceSet) -> None:
        self._target.check(traces)
        for each in self._masks:
            each.check(traces)
        steps = history_counts(STEPS, len(traces) - 1) if self._history else ()
        counts, (_, n_parts, n_guesses) = [*steps, len(traces)], self._shape
        self._counts = counts[:: -1 - len(counts) * n_parts * n_guesses // MOST_SCORES][::-1]
        first = traces.read(slice(LEVEL_TRACES))
        late = (each for each in self._counts if each > LEVEL_TRACES)
        ends = [traces.read(slice(each - 1, each), slice(0), columns=()).indices for each in late]
        early = [each - 1 for each in self._counts if each <= LEVEL_TRACES]
        self._last_indices = np.concatenate([first.indices[early], *ends])
        level = self._at_the_level_of(first)
        self._shifted = level is not self._given
        self._templates = replace(
            level, shares=[each.among(first.samples) for each in level.shares]
        )

    def _at_the_level_of(self, first: Batch) -> ShareTemplates:
        """Another board or day shifts the level. So would a value that never changes."""
        given, values = self._given, self._target.values(first.rows(slice(8)).columns)[..., 1]
        if not (values != values[0]).any():
            return given
        shares = [each.following(first.samples, len(given.shares)) for each in given.shares]
        return given if shares == given.shares else replace(given, shares=shares)

    def add(self, batch: Batch) -> None:
        sums, templates = self._total("scores", self._shape), self._templates
        stretches = self._last_indices.searchsorted(batch.indices)

        def score(rows: slice, values: np.ndarray, part: int) -> None:
            logs = templates.log_likelihoods(part, batch.samples[rows], values[:, part])
            own, firsts = np.unique(stretches[rows], return_index=True)
            for stretch, piece in zip(own, np.split(logs, firsts[1:]), strict=True):
                sums[stretch, part] += piece.sum(axis=0, dtype=np.float64)

        with one_blas_thread():
            for rows in templates.blocks(len(batch.samples)):
                columns = batch.rows(rows).columns
                values = self._target.values(columns)
                for each in self._masks:
                    values = values ^ each.values(columns)[..., np.newaxis]
                in_threads(partial(score, rows, values), range(sums.shape[1]))

    def conclude(self, curves: Curves, subject: TraceSummary) -> GuessScores:
        if self._shifted:
            subject = subject.warned([notices.level_shifted()])
        history = frozen(curves["scores"].cumsum(axis=0))
        return GuessScores(frozen(np.array(self._counts)), history, subject)

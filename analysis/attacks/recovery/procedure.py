"""What every attack does around its statistic: the run, the search, and the experiments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np

from ....errors import InputError, Notice
from ....errors.wording import counted
from ....runtime.settings import Option
from ....traces import TraceSet
from ....traces.views import Selection
from ...declaration import AnalysisSettings
from ...runner import run
from ...statistic import Statistic
from ...thresholds import DEFAULT_ALPHA, require_alpha
from ...variables.key_tests import key_notices
from ..ranking.experiments import Experiments
from ..ranking.guess_scores import GuessScores
from ..ranking.search import Pairs, Search
from ..targets import KeyParts, Target
from .outcome import Guessed
from .result import MOST_SEARCH_BITS, KeyRecovery

Recovery = TypeVar("Recovery", bound=KeyRecovery)
Scores = TypeVar("Scores", bound=GuessScores)


@dataclass(frozen=True, kw_only=True)
class RecoverySettings(AnalysisSettings):
    """The options of every attack. Without `history`, no rank is noted before the end."""

    experiments: Annotated[
        int | None,
        Option(
            "Also attack N disjoint ranges of the traces, for the success rate and the guessing "
            "entropy. This needs the key.",
            "N",
        ),
    ] = None
    history: bool = True
    search: Annotated[
        int,
        Option(
            "Try the likeliest 2^BITS keys on a plaintext and its ciphertext. 0 tries the best.",
            "BITS",
            least=0,
            most=MOST_SEARCH_BITS,
        ),
    ] = 20
    known: Annotated[
        str | None,
        Option(
            "The round key that a first attack found, to go on to the next round of a long key.",
            "HEX",
        ),
    ] = None
    alpha: Annotated[
        float,
        Option(
            "The chance that noise makes a byte's guess, or the key's rank, significant.",
            "P",
            require_alpha,
        ),
    ] = DEFAULT_ALPHA


def recover_key(
    traces: TraceSet,
    target: Target,
    settings: RecoverySettings,
    statistic: Callable[..., Statistic[Scores]],
    result: Callable[..., Recovery],
    *,
    least_traces: int = 1,
) -> Recovery:
    """Attack the usable traces, and return a `result`, made from the fields of `KeyRecovery`.

    It runs `statistic(history=settings.history)` on them all, and `statistic(experiment=True)` on
    each experiment's range, which has `least_traces` or more.
    """
    used = target.usable(traces)
    right = target.right_guesses(used)
    ranges = experiment_ranges(used.name, len(used), settings.experiments, right, least_traces)
    notices = target.input_notices(used) if isinstance(target, KeyParts) else []
    scores = run(used, [statistic(history=settings.history)])[0]
    repeats = (run(Selection(used, each), [statistic(experiment=True)])[0] for each in ranges)
    return from_scores(result, scores, repeats, target, used, right, settings, notices)


def from_scores(
    result: Callable[..., Recovery],
    scores: GuessScores,
    repeats: Iterable[GuessScores],
    target: Target | Guessed,
    texts: TraceSet,
    right: np.ndarray | None,
    settings: RecoverySettings,
    notices: Iterable[Notice] = (),
) -> Recovery:
    """Search for the key on the pairs in `texts`, rank it in each experiment, and make a result."""
    search, bits = None, settings.search
    if isinstance(target, KeyParts):
        notices, bits = [*notices, *key_notices(texts, target.cipher)], target.search_bits(bits)
        if pairs := Pairs.of(texts, target):
            search = _searched(scores, pairs, right, bits)
    return result(
        scores,
        target,
        alpha=settings.alpha,
        search_bits=bits,
        right=right,
        search=search,
        experiments=_repeated(repeats, right, bits) if settings.experiments else None,
        notices=tuple(notices),
    )


def _searched(scores: GuessScores, pairs: Pairs, right: np.ndarray | None, bits: int) -> Search:
    # A given key may be wrong. One that fits, and lies beyond the search, shows it to be in vain.
    if right is not None and scores.key_rank(right).low > bits and pairs.key_of(right) is not None:
        bits = 0
    return pairs.search(scores.log_likelihoods(scores.history[-1], int(scores.counts[-1])), bits)


def experiment_ranges(
    name: str, n_traces: int, n_experiments: int | None, right: np.ndarray | None, least: int
) -> list[slice]:
    """Cut the traces into equal ranges, of `least` traces or more. The rest is dropped."""
    if n_experiments is None:
        return []
    if right is None:
        raise InputError(
            f"experiments rank the right guess, and the key of {name} is not known. "
            "Give it with --key HEX, or as `correct` of a Hypothesis."
        )
    most = n_traces // least
    if not 2 <= n_experiments <= most:
        fix = f"Give --experiments from 2 to {most:,}" if most > 1 else "Take more traces"
        raise InputError(
            f"the {n_traces:,} traces of {name} cannot make "
            f"{counted(n_experiments, 'experiment')}: it takes two or more, of at least "
            f"{counted(least, 'trace')} each. {fix}."
        )
    size = n_traces // n_experiments
    return [slice(at * size, (at + 1) * size) for at in range(n_experiments)]


def _repeated(attacks: Iterable[GuessScores], right: np.ndarray | None, bits: int) -> Experiments:
    """Keep each attack's ranks, and let its scores go."""
    assert right is not None
    kept = (
        (each.counts, each.history.shape[2], each.ranks(right), each.key_ranks(right))
        for each in attacks
    )
    counts, n_guesses, ranks, key_ranks = zip(*kept, strict=True)
    return Experiments(counts[0], np.array(ranks), n_guesses[0], np.array(key_ranks), bits)

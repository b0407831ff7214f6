"""A statistic that a user writes, and the checks that keep a slip in it from going unseen."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..traces import Batch, TraceSet
from ..traces.batching import joined_batches
from ..traces.inputs.columns import ColumnSource
from ..traces.inputs.groups import count_groups, group_labels
from ..traces.inputs.opening import TraceSource
from ..traces.spans import spans_of
from .detection.groups import open_grouped
from .results import TraceSummary
from .runner import run
from .runner.user_code import UserCode
from .statistic import AccumulatingStatistic, Curves, State, nested, part_of

# The most that `summarize` gets at a time. The trial is as large, to meet the same slips.
TRACES_AT_A_TIME, VALUES_AT_A_TIME = 1 << 14, 1 << 22
# The trial's four parts end at these shares of its traces. They are unequal, to expose a mean.
TRIAL_CUTS = (0, 0.01, 0.3, 0.45, 1)
# What rounding may change, as a share of an array's largest value.
ROUNDING = 1e-8
# Each state notes what the first traces came to where it was made. Processors may round otherwise.
PROBE, PROBE_TRACES, PROBE_ROUNDING = "first-traces", 32, 1e-6


class CustomStatistic(ABC):
    """The base class of a statistic of your own, which works with checkpoints and on a cluster.

    Write `summarize`, and name the columns that it reads in `columns`. If your arrays do not
    combine by addition, write `merge` too. Then call `run`.

    >>> class Energy(CustomStatistic):
    ...     def summarize(self, batch):
    ...         return {"squares": (batch.samples**2).sum(axis=0)}
    >>> Energy().run([[1, 2], [3, 4]])["squares"]
    array([10., 20.])
    """

    columns: Sequence[str] = ()

    @abstractmethod
    def summarize(self, batch: Batch) -> Mapping[str, ArrayLike]:
        """Return named arrays that describe one batch, such as counts and sums.

        Their names and shapes must be the same for every batch, even one of a single trace.
        The batch's samples are the stored values as float64, and its column `group` holds 0 or 1.
        Do not change `self` here.
        """

    def merge(self, earlier: State, later: State) -> Mapping[str, ArrayLike]:
        """Return the arrays of two runs of traces taken together. By default, they are added."""
        return {name: earlier[name] + later[name] for name in earlier}

    def run(
        self,
        traces: TraceSource,
        groups: ColumnSource | None = None,
        *,
        against: TraceSource | None = None,
    ) -> State:
        """Return the arrays of all the traces. `groups` and `against` are as for `ttest`.

        Inside a `running` block, it uses that block's checkpoint and cluster.
        """
        return run(open_grouped(traces, groups, against), [CheckedStatistic(self)])[0]


def _batch_size(n_samples: int) -> int:
    return max(1, min(TRACES_AT_A_TIME, VALUES_AT_A_TIME // n_samples))


class CheckedStatistic(AccumulatingStatistic[State]):
    """Gives the runner a `CustomStatistic`, which it first tries on one batch."""

    stored_name = "CustomStatistic"

    def __init__(self, custom: CustomStatistic) -> None:
        super().__init__()
        code = UserCode(custom)
        self._custom, self._name, self._digest = custom, type(custom).__name__, code.digest
        self.user_modules = tuple(code.modules)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._bytes_a_sample = 0.0
        self._probe: Batch | None = None
        self._expected: State = {}

    @property
    def columns(self) -> tuple[str, ...]:
        names = self._custom.columns
        return (names,) if isinstance(names, str) else tuple(names)

    @property
    def bytes_per_sample(self) -> int:
        return 1

    def bytes_for_pairs(self, n_samples: int) -> int:
        """Its arrays need not have an axis of samples, so it cannot be done in windows."""
        return round(3 * self._bytes_a_sample * n_samples)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "the statistic": self._name,
            "the checksum of its code and attributes": self._digest,
        }

    def check(self, traces: TraceSet) -> None:
        for name in self.columns:
            traces.require_column(name)
        if "group" in self.columns:
            count_groups(traces)  # It refuses any label but those of two groups.
        parts = self._trial_parts(traces)
        whole = self._summary(joined_batches(parts))
        self._shapes = {name: each.shape for name, each in whole.items()}
        self._bytes_a_sample = sum(each.nbytes for each in whole.values()) / traces.n_samples
        summaries = [self._summary(each) for each in parts]
        merged = self._merged([self._merged(summaries[:2]), self._merged(summaries[2:])])
        if UserCode(self._custom).digest != self._digest:
            raise InputError(
                f"{self._name} changes its own attributes, or a global, as it runs. A checkpoint "
                "or a cluster would lose that. Return all that it learns from `summarize`."
            )
        for name, values in whole.items():
            sizes = np.abs([each[name] for each in (whole, *summaries)])
            slack = ROUNDING * sizes[np.isfinite(sizes)].max(initial=0)
            if not np.allclose(merged[name], values, rtol=0, atol=slack, equal_nan=True):
                raise InputError(
                    f"{self._name} gives another '{name}' for some traces in one batch than for "
                    "the same traces in several. Return counts and float64 sums from "
                    "`summarize`, and divide after `run`; or write a `merge` that suits the array. "
                    "Note that `sums[labels] += x` adds a repeated label once: use `np.add.at`."
                )
        first = slice(min(PROBE_TRACES, _batch_size(traces.n_samples)))
        self._probe = traces.read(first, columns=self.columns)
        self._expected = self._probed()

    def _trial_parts(self, traces: TraceSet) -> list[Batch]:
        """Take them from both ends, since each group may lie at one."""
        size = min(len(traces), max(8, _batch_size(traces.n_samples)))
        cuts = np.unique(np.ceil(size * np.array(TRIAL_CUTS)).astype(int)).tolist()
        shifts = 0, 0, len(traces) - size, len(traces) - size
        return [
            traces.read(slice(start + shift, stop + shift), columns=self.columns)
            for (start, stop), shift in zip(pairwise(cuts), shifts, strict=False)
        ]

    def add(self, batch: Batch) -> None:
        n_traces, n_samples = batch.samples.shape
        for rows in spans_of(n_traces, _batch_size(n_samples)):
            self._parts = self._merged([self._parts, self._summary(batch.rows(rows))])

    def merge(self, other: "CheckedStatistic") -> None:
        self._parts = self._merged([self._parts, other._parts])

    def state(self) -> State:
        return super().state() | nested(PROBE, self._probed())

    def restore(self, state: State) -> None:
        """Both a checkpoint and a worker's part come in here."""
        for name, (count, total, norm) in part_of(PROBE, state).items():
            our_count, our_total, _ = self._expected[name]
            # A very small set may have grown since.
            if count == our_count and abs(total - our_total) > PROBE_ROUNDING * norm:
                raise InputError(
                    f"{self._name} gives another '{name}' for the first traces here than on a "
                    "worker, or than when its checkpoint was made. Something that it reads "
                    "differs, such as a file or an environment variable. Read that in `__init__`, "
                    "and give any checkpoint another name."
                )
        super().restore(state)

    def _probed(self) -> State:
        """Return for each array of the first traces: their count, a weighted sum, and its norm."""
        if self._probe is None:
            return {}
        probed, count = {}, len(self._probe.samples)
        for name, each in self._summary(self._probe).items():
            values = np.where(np.isfinite(each), each, 0.0).ravel()
            total = values @ np.cos(np.arange(values.size))
            probed[name] = np.array([count, total, np.linalg.norm(values)])
        return probed

    def conclude(self, curves: Curves, subject: TraceSummary) -> State:
        return curves

    def _summary(self, batch: Batch) -> State:
        # The user gets copies to change at will, and floats, whose squares do not wrap around.
        columns = {name: values.copy() for name, values in batch.columns.items()}
        if "group" in columns:
            columns["group"] = group_labels(columns["group"])
        own = Batch(batch.samples.astype(np.float64), columns, batch.indices.copy())
        try:
            return self._checked(self._custom.summarize(own), "summarize")
        except KeyError as error:
            error.add_note(f"If that is a column, add its name to {self._name}.columns.")
            raise

    def _merged(self, states: list[State]) -> State:
        filled = [{name: each.copy() for name, each in state.items()} for state in states if state]
        if len(filled) < 2:
            return filled[0] if filled else {}
        return self._checked(self._custom.merge(*filled), "merge")

    def _checked(self, returned: object, method: str) -> State:
        """Return the arrays in types that no count of traces overflows."""
        given = returned.items() if isinstance(returned, Mapping) else ()
        arrays = {name: np.asarray(each) for name, each in given}
        is_named = all(isinstance(name, str) and name.isidentifier() for name in arrays)
        if not (arrays and is_named and all(each.dtype.kind in "biuf" for each in arrays.values())):
            raise InputError(
                f"{self._name}.{method} must return a dict of arrays of real numbers, under plain "
                'names: {"count": 10, "sums": samples.sum(axis=0)}, for example.'
            )
        for name, each in arrays.items():
            if each.itemsize < 4 and each.dtype != bool:
                raise InputError(
                    f"{self._name}.{method} returned '{name}' as {each.dtype}, which a batch can "
                    "overflow. Compute it as int64 or float64."
                )
        shapes = {name: each.shape for name, each in arrays.items()}
        if self._shapes and shapes != self._shapes:
            raise InputError(
                f"{self._name}.{method} returned arrays of the shapes {shapes}, but those of "
                f"another batch were {self._shapes}. No name or shape may depend on the batch."
            )
        return {
            name: each.astype(np.float64 if each.dtype.kind == "f" else np.int64)
            for name, each in arrays.items()
        }

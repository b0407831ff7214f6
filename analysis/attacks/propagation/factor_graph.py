"""A factor graph, for soft analytical attacks (Veyrat-Charvillon, Gérard and Standaert, 2014)."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ....errors import InputError
from ....masking.graph import Gadget
from ....runtime.memory import available_memory
from .factors import UnaryFactor
from .gadgets import GadgetInput, trace_gadget
from .messages import Beliefs, Messages, exponential, logarithm, scaled
from .products import TINY
from .variables import GraphStructure, GraphVariable, Operand, Relation

# The arrays of a message's size that exist while one is worked out.
WORKING_ARRAYS = 8


class FactorGraph:
    """Unknown values of `n_traces` traces, their relations, and the evidence on them.

    Operators on its variables add the relations, so running a cipher on them traces its graph.
    `key`, `variable` and `gadget` make unknowns. `observe` and `equate` say what is known of them,
    `propagate` works out the beliefs, and `evaluate` runs the graph on values.

    `memory` is the most bytes that propagation takes: 8 for each value of each operand and result,
    in each trace. A graph that needs over half of the free memory is refused.

    >>> graph = FactorGraph(n_traces=2)
    >>> key, mask = graph.key(2), graph.variable(2)
    >>> graph.observe(mask, [[0.9, 0.1], [0.2, 0.8]])
    >>> graph.observe(key ^ np.array([0, 1]) ^ mask, [[0.1, 0.9], [0.3, 0.7]])
    >>> graph.propagate().distribution(key).round(2).tolist()
    [0.12, 0.88]
    """

    def __init__(self, n_traces: int) -> None:
        if not isinstance(n_traces, int | np.integer) or n_traces < 1:
            raise InputError(f"A graph cannot have {n_traces!r:.60} traces. Give 1 or more.")
        self._structure = GraphStructure(int(n_traces))
        self._evidence: dict[GraphVariable, np.ndarray] = {}

    def key(self, size: int, name: str | None = None) -> GraphVariable:
        """Return a new unknown from 0 to `size` - 1, which is the same in all traces."""
        return GraphVariable(self._structure, size, per_trace=False, name=name)

    def variable(self, size: int, name: str | None = None) -> GraphVariable:
        """Return a new unknown from 0 to `size` - 1, which each trace draws anew, as a mask."""
        return GraphVariable(self._structure, size, per_trace=True, name=name)

    def gadget(self, gadget: Gadget, /, **inputs: GadgetInput) -> dict[str, GraphVariable]:
        """Add a masked gadget, and return its variables by name.

        Each input is a variable, which is shared afresh in each trace, or a list of its shares.
        The names are those of the operations, with the lane after them if shares are packed, as in
        `r[2]`; those of the unshared inputs and outputs, as `a`; and those of their shares, as
        `a0`. The second variable to be named `r` is `r#2`.
        """
        return trace_gadget(self._structure, gadget, inputs)

    def observe(self, variable: GraphVariable, evidence: ArrayLike, *, log: bool = False) -> None:
        """Multiply a variable's evidence by traces x values of likelihoods, at any scale a row.

        With `log`, they are natural logarithms. A single row is a prior: it holds in each trace,
        and counts once for a key. A likelihood of zero rules its value out, even if it only
        underflowed, so prefer logarithms.
        """
        shape = self._structure.n_traces, self._structure.own(variable).size
        rows = np.asarray(evidence)
        if rows.shape not in (shape, shape[1:]) or rows.dtype.kind not in "biuf":
            raise InputError(
                f"The evidence on {variable!r} is {rows.dtype} of shape {rows.shape}. Give real "
                f"numbers of shape {shape}, which is traces x values, or {shape[1:]}."
            )
        _require_memory(4 * 8 * rows.size)
        rows = np.atleast_2d(rows)
        peaks = rows.max(axis=1, keepdims=True).astype(np.float64)
        sound = np.isfinite(peaks[:, 0]) & (log or (peaks[:, 0] > 0) & (rows.min(axis=1) >= 0))
        if not sound.all():
            raise InputError(
                f"Row {sound.argmin()} of the evidence on {variable!r} is negative, is not finite, "
                "or rules every value out. Give likelihoods, or their logarithms with log=True."
            )
        earlier = self._evidence.get(variable)
        if variable.per_trace:
            rows = scaled(exponential(rows - peaks, TINY) if log else rows / peaks, None, variable)
            self._evidence[variable] = rows if earlier is None else scaled(rows, earlier, variable)
        else:
            total = (rows - peaks if log else logarithm(rows) - np.log(peaks)).sum(axis=0)
            self._evidence[variable] = total if earlier is None else earlier + total

    def equate(self, variable: GraphVariable, other: Operand) -> None:
        """State that a variable equals another, or a known value such as a ciphertext's byte."""
        structure = self._structure
        size = structure.own(variable).size
        if not isinstance(other, GraphVariable):
            known = structure.known(other, size)
            _require_memory(known.size * size)
            self.observe(variable, known[..., None] == np.arange(size))
        elif variable.alike(other) is not variable:
            same = UnaryFactor(lambda value, _: value, np.array(0))
            structure.relations.append(Relation(same, (variable, other)))

    def evaluate(
        self, given: Mapping[GraphVariable, ArrayLike], *, seed: int | None = None
    ) -> dict[GraphVariable, np.ndarray]:
        """Return each variable's value in each trace, to label traces or to simulate them.

        `given` holds values for free variables: those of `key` and `variable`, a gadget's randoms,
        and its inputs' shares from 1 on. The rest of them are drawn at random. Evidence and
        `equate` play no part.
        """
        structure, rng = self._structure, np.random.default_rng(seed)
        for variable in given:
            if structure.own(variable).origin:
                raise InputError(f"{variable!r} follows from other variables. Give their values.")
        _require_memory(8 * structure.n_traces * len(structure.variables))
        values: dict[GraphVariable, np.ndarray] = {}
        for variable in structure.variables:
            if origin := variable.origin:
                value = origin.factor.compute(*(values[each] for each in origin.variables[:-1]))
            elif variable in given:
                value = structure.known(given[variable], variable.size)
            else:
                value = rng.integers(variable.size, size=structure.rows(variable))
            values[variable] = np.broadcast_to(value, structure.n_traces)
        return values

    @property
    def memory(self) -> int:
        """The most bytes that `propagate` takes, besides the evidence."""
        structure = self._structure
        sizes = [structure.rows(r) * v.size for r in structure.relations for v in r.variables]
        return 8 * (sum(sizes) + WORKING_ARRAYS * max(sizes, default=0))

    def propagate(self, *, iterations: int = 50, tolerance: float = 1e-5) -> Beliefs:
        """Run belief propagation. On a graph without loops, one sweep is exact, and all it does.

        With loops, it sweeps until no message moves more probability than `tolerance`, but
        `iterations` times at most.
        """
        if not (isinstance(iterations, int | np.integer) and iterations >= 1 and tolerance >= 0):
            raise InputError(
                f"Give 1 or more iterations and a tolerance of 0 or more, not {iterations} and "
                f"{tolerance}."
            )
        _require_memory(self.memory)
        return Messages(self._structure, self._evidence).propagate(iterations, tolerance)


def _require_memory(needed: int) -> None:
    spare = available_memory() // 2
    if needed > spare:
        raise InputError(
            f"The graph needs {needed / 1e6:,.0f} MB of memory, and {spare / 1e6:,.0f} MB can be "
            "spared. Make a graph for each batch of traces, and give each key the "
            "log-probabilities from the batch before as its evidence."
        )

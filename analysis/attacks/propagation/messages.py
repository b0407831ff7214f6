"""The sum-product algorithm: the order of the messages, and the beliefs that they add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ....errors import InputError
from ....runtime.threads import for_kernel
from .factors import SumFactor
from .products import TINY, scale_product
from .variables import GraphStructure, GraphVariable, Relation

# A relation, and the place in it of the variable that a message goes to.
Edge = tuple[Relation, int]


class Messages:
    """The last message along each edge, from its factor. A flat one is not stored.

    Evidence is rows of likelihoods for a variable of each trace, and their logarithms for a key.
    """

    def __init__(
        self, structure: GraphStructure, evidence: Mapping[GraphVariable, np.ndarray]
    ) -> None:
        self.structure, self.evidence = structure, dict(evidence)
        self.edges: dict[GraphVariable, list[Edge]] = {each: [] for each in structure.variables}
        for relation in structure.relations:
            for place, variable in enumerate(relation.variables):
                self.edges[variable].append((relation, place))
        self.sent: dict[Edge, np.ndarray] = {}
        # What all traces together tell a key along an edge. As a product it would underflow.
        self.logs: dict[Edge, np.ndarray] = {}
        self.roots: set[GraphVariable] = set()
        self.postponed: list[Edge] = []

    def propagate(self, iterations: int, tolerance: float) -> "Beliefs":
        roots, inwards, outwards = self._schedule()
        exact = self._is_tree()
        sweeps, converged = int(exact), exact
        if exact:
            for edge in inwards:
                self._send(edge)
            self.roots, self.postponed = roots, outwards
        while sweeps < iterations and not converged:
            sweeps, converged = sweeps + 1, True
            for edge in inwards + outwards:
                old = self.sent.get(edge)
                self._send(edge)
                converged = converged and _moved(old, self.sent.get(edge)) <= tolerance
        # A contradiction may show in a belief alone.
        for variable in roots if exact else self.edges:
            (self.product if variable.per_trace else self.log_product)(variable)
        return Beliefs(exact, converged, sweeps, self)

    def complete(self, variable: GraphVariable) -> None:
        """Send a tree's outward messages, unless only a root's belief is wanted."""
        if variable not in self.roots:
            for edge in self.postponed:
                self._send(edge)
            self.postponed = []

    def _schedule(self) -> tuple[set[GraphVariable], list[Edge], list[Edge]]:
        """Return the roots, which are keys if there are any, and the edges inwards and out."""
        roots = set()
        order: dict[GraphVariable | Relation, int] = {}
        for root in sorted(self.edges, key=lambda variable: variable.per_trace):
            if root not in order:
                roots.add(root)
            queue: list[GraphVariable | Relation] = [root]
            for node in queue:
                if node not in order:
                    order[node] = len(order)
                    is_factor = isinstance(node, Relation)
                    queue += node.variables if is_factor else [r for r, _ in self.edges[node]]
        inwards, outwards = [], []
        for relation in sorted(self.structure.relations, key=order.__getitem__):
            for place, variable in enumerate(relation.variables):
                side = inwards if order[variable] < order[relation] else outwards
                side.append((relation, place))
        return roots, inwards[::-1], outwards

    def _is_tree(self) -> bool:
        """Whether the graph has no loop, with a copy of its per-trace part for each trace."""
        leaders: dict[object, object] = {}

        def leader(node: object, copy: int) -> object:
            start = node = (node, copy)
            while node in leaders:
                node = leaders[node]
            if node is not start:
                leaders[start] = node
            return node

        # A loop through many traces has a twin through two.
        for relation in self.structure.relations:
            for copy in range(min(2, self.structure.rows(relation))):
                ends = {leader(each, copy * each.per_trace) for each in relation.variables}
                if len(ends) < len(relation.variables):
                    return False
                leaders.update(dict.fromkeys(ends, (relation, copy)))
        return True

    def _send(self, edge: Edge) -> None:
        relation, place = edge
        target, last = relation.variables[place], len(relation.variables) - 1
        others = []
        for other in range(last + 1):
            if other != place:
                rows, size = self._to_factor((relation, other)), relation.variables[other].size
                # Nothing comes back from a result of which nothing is known, nor through a mask.
                if rows is None and (other == last or isinstance(relation.factor, SumFactor)):
                    return
                shape = self.structure.rows(relation), size
                others.append(np.broadcast_to(1 / size if rows is None else rows, shape))
        new = scaled(relation.factor.message(place, target.size, *others), None, target)
        self.sent[edge] = new
        if not target.per_trace:
            self.logs[edge] = logarithm(new).sum(axis=0)

    def product(self, variable: GraphVariable, without: Edge | None = None) -> np.ndarray | None:
        """Return the distribution of a variable of each trace, or None if it is flat."""
        product = self.evidence.get(variable)
        for edge in self.edges[variable]:
            if edge != without and (rows := self.sent.get(edge)) is not None:
                product = rows if product is None else scaled(product, rows, variable)
        return product

    def log_product(self, key: GraphVariable, without: Edge | None = None) -> np.ndarray:
        """Return the log-probabilities of a variable that is one for all traces."""
        terms = [self.logs[e] for e in self.edges[key] if e != without and e in self.logs]
        total = sum(terms, self.evidence.get(key, np.zeros(key.size)))
        if total.max() == -np.inf:
            raise _contradiction(key, "")
        total = total - total.max()
        return total - np.log(np.exp(total).sum())

    def _to_factor(self, edge: Edge) -> np.ndarray | None:
        relation, place = edge
        variable = relation.variables[place]
        if variable.per_trace:
            return self.product(variable, without=edge)
        # Each trace hears what all the others say, along this edge too.
        own = self.sent.get(edge) if self.structure.rows(relation) > 1 else None
        logs = self.log_product(variable, without=edge if own is None else None)
        if own is None and logs.min() == logs.max():
            return None
        belief = exponential(logs, TINY**2)[None]
        if own is not None:
            belief = np.divide(belief, own, out=np.zeros(own.shape), where=own > 0)
        return scaled(belief, None, variable)


def _moved(old: np.ndarray | None, new: np.ndarray | None) -> float:
    """Return the most probability that has moved within a row of a message."""
    if new is None:
        return 0
    return float(abs(new - (1 / new.shape[1] if old is None else old)).sum(axis=1).max()) / 2


def scaled(left: np.ndarray, right: np.ndarray | None, variable: GraphVariable) -> np.ndarray:
    """Return the product of likelihoods as a message."""
    right = np.ones((1, variable.size)) if right is None else right
    out = np.empty((max(len(left), len(right)), variable.size))
    if (row := scale_product(for_kernel(left), for_kernel(right), out)) >= 0:
        raise _contradiction(variable, f" in trace {row}" if len(out) > 1 else "")
    return out


def logarithm(likelihoods: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(likelihoods, dtype=np.float64)


def exponential(logs: np.ndarray, floor: float) -> np.ndarray:
    """Only what is impossible becomes zero."""
    return np.maximum(np.exp(logs), floor) * (logs > -np.inf)


def _contradiction(variable: GraphVariable, where: str) -> InputError:
    return InputError(
        f"The evidence leaves no possible value for {variable!r}{where}. Check the graph and its "
        "known values. If the zeros in the evidence are only small numbers that were rounded, "
        "give its logarithms, with log=True."
    )


@dataclass(frozen=True, eq=False)
class Beliefs:
    """What belief propagation found.

    It is `exact` if the graph has no loop. Otherwise it is an estimate after `iterations` sweeps,
    which has `converged` if the last of them changed next to nothing. `distribution` and
    `log_probabilities` give the beliefs.

    Rounding rules no value out: a possible one leaves a XOR or a sum with at least about 1e-14.
    """

    exact: bool
    converged: bool
    iterations: int
    _messages: Messages = field(repr=False)

    def distribution(self, variable: GraphVariable) -> np.ndarray:
        """Return a variable's probabilities: traces x values, or just values for a key."""
        messages = self._messages
        if messages.structure.own(variable) not in messages.edges:
            raise InputError(f"{variable!r} is newer than these beliefs. Propagate again.")
        messages.complete(variable)
        if not variable.per_trace:
            return np.exp(messages.log_product(variable))
        rows, shape = messages.product(variable), (messages.structure.n_traces, variable.size)
        return np.broadcast_to(1 / variable.size if rows is None else rows, shape).copy()

    def log_probabilities(self, variables: GraphVariable | Sequence[GraphVariable]) -> np.ndarray:
        """Return natural logarithms, which do not underflow. A list of keys gives keys x values."""
        if not isinstance(variables, GraphVariable):
            parts = [self.log_probabilities(self._messages.structure.own(v)) for v in variables]
            if len({part.shape for part in parts}) != 1:
                raise InputError("Log-probabilities need one variable, or several of one shape.")
            return np.stack(parts)
        distribution = self.distribution(variables)
        if variables.per_trace:
            return logarithm(distribution)
        return self._messages.log_product(variables)

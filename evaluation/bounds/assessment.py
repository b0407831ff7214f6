"""The bound of a whole evaluation: both methods, at the order that the t-test left standing."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ...analysis import BoundResult
from ...analysis.information.bounds.result import counted, power
from ...errors import Notice

if TYPE_CHECKING:
    from ...analysis.figures import Plot


@dataclass(frozen=True)
class Case:
    """One view of the security order, with the reason for it, and each method's bound there."""

    name: str
    reason: str
    bounds: dict[str, BoundResult]

    @property
    def security_order(self) -> int:
        return self.bounds["power"].security_order


@dataclass(frozen=True)
class Assessment:
    """`governing` is the case with the lowest order. `doubts` are what certification found."""

    cases: tuple[Case, ...]
    governing: Case
    notices: tuple[Notice, ...]
    doubts: tuple[Notice, ...]

    @property
    def power(self) -> BoundResult:
        return self.governing.bounds["power"]

    @property
    def methods(self) -> list[BoundResult]:
        """The governing bounds that have figures, the lowest first."""
        bounds = [each for each in self.governing.bounds.values() if each.log2_traces]
        return sorted(bounds, key=lambda each: _lowest(each)[1])

    def rows(self) -> list[tuple[str, list[float]]]:
        """Each method's adversaries, with log2 of the measurements in each case."""
        return [
            (
                f"{each.method}, {name.replace('_', ' ')}",
                [(case.bounds[each.method].log2_traces or {})[name] for case in self.cases],
            )
            for each in self.methods
            for name in each.adversaries
        ]

    def sentence(self) -> str:
        if not self.methods:
            return self.power.headline()
        lead = self.methods[0]
        name, bits = _lowest(lead)
        doubt = " Certification rejects a model behind this figure." * bool(self.doubts)
        cost = f"{power(bits, 1)} measurements"
        if not round(bits, 1):
            cost = "a single measurement"
            doubt = f" That guarantees nothing, though a real attack may need more.{doubt}"
        return (
            f"The lowest estimate for an attack on {counted(lead.shares)} is {cost} "
            f"({lead.method} method, {lead.adversaries[name]}), at one share's SNR of "
            f"{lead.snr:.3g}.{doubt}"
        )

    def explanations(self) -> list[str]:
        """Where each case's order and each method's SNR come from."""
        orders = [f"{case.name.capitalize()}: {case.reason}" for case in self.cases]
        return orders + [
            each.headline()
            if each.obstacle
            else f"The {each.method} method takes an SNR of {each.snr:.3g}. {each.snr_source}"
            for each in self.governing.bounds.values()
        ]

    def __str__(self) -> str:
        if not self.methods:
            return self.sentence()
        table = [
            ("", [case.name for case in self.cases]),
            ("security order", [case.security_order for case in self.cases]),
            *((name, [power(bits, 2) for bits in row]) for name, row in self.rows()),
        ]
        lines = [f"  {name:<18}" + "".join(f"{cell:>11}" for cell in row) for name, row in table]
        needs = [f"\n{each.needs}" for each in self.methods if each.needs]
        return "\n".join([self.sentence(), *lines, *self.explanations(), *needs])

    @property
    def assumptions(self) -> tuple[str, ...]:
        lines = [line for each in self.methods for line in each.assumptions]
        return (*(f"In doubt: {doubt.message}" for doubt in self.doubts), *dict.fromkeys(lines))

    @property
    def warnings(self) -> tuple[Notice, ...]:
        inherited = (notice for each in self.governing.bounds.values() for notice in each.warnings)
        return tuple(dict.fromkeys((*self.doubts, *self.notices, *inherited)))

    def to_json(self) -> dict[str, Any]:
        """The power method's keys, as `bound` prints them, and the rest beside them."""
        lowest, exact = None, self.governing.bounds.get("exact")
        for lead in self.methods[:1]:
            name, bits = _lowest(lead)
            lowest = {"method": lead.method, "adversary": name, "log2_traces": bits}
        cases = [
            {"name": case.name, "security_order": case.security_order, "exact": None}
            | {method: each.log2_traces for method, each in case.bounds.items()}
            for case in self.cases
        ]
        return self.power.to_json() | {
            "lowest": lowest,
            "exact": exact and exact.to_json(),
            "cases": cases,
            "model_rejected": bool(self.doubts),
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def plots(self) -> dict[str, "Plot"]:
        return {name: plot for each in self.methods for name, plot in each.plots().items()}


def _lowest(bound: BoundResult) -> tuple[str, float]:
    """Among equal figures, the first is that of the weakest adversary, which says most."""
    return min((bound.log2_traces or {}).items(), key=lambda item: item[1])

"""An analysis is a name, its `Settings`, and a function from traces and settings to a `Result`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ..runtime.settings import Settings, documented
from ..traces import TraceSet, open_traces
from ..traces.inputs.opening import TraceSource
from .registry import function_of
from .results import Result

Keywords = ParamSpec("Keywords")
Chosen = TypeVar("Chosen", bound="AnalysisSettings")
Found = TypeVar("Found", bound=Result)


@dataclass(frozen=True)
class AnalysisSettings(Settings):
    """The options of an analysis."""

    def opened(self, source: TraceSource) -> TraceSet:
        """Open what a Python caller gave for the traces."""
        return open_traces(source)


@dataclass(frozen=True)
class Analysis:
    """`run` takes open traces, and an instance of `settings`."""

    settings: type[AnalysisSettings]
    run: Callable[[TraceSet, Any], Result]


def analysis_named(name: str) -> Analysis:
    return function_of(name).analysis


def analysis(
    settings: Callable[Keywords, Chosen],
) -> Callable[
    [Callable[[TraceSet, Chosen], Found]], Callable[Concatenate[TraceSource, Keywords], Found]
]:
    """Declare an analysis. Users then call it on any traces, with the settings as its arguments."""
    kind = cast(type[AnalysisSettings], settings)

    def declare(run: Callable[[TraceSet, Chosen], Found]) -> Any:
        @functools.wraps(run)
        def call(traces: TraceSource, *arguments: Any, **keywords: Any) -> Found:
            chosen = cast(Chosen, kind(*arguments, **keywords))
            return run(chosen.opened(traces), chosen)

        vars(call)["analysis"] = Analysis(kind, run)
        return documented(kind)(call)

    return declare

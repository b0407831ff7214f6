"""An analysis is a name, its `Settings`, and a function from traces and settings to a `Result`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ..errors import InputError
from ..runtime.settings import Settings, documented
from ..traces import TraceSet, open_traces
from ..traces.inputs.opening import TraceSource
from ..traces.names import usual_column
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


def _refuse_reading(function: str, unknown: Iterable[str]) -> None:
    """A command takes the flags that open traces, but in Python they are `open_traces`'s."""
    for name in sorted(unknown):
        if name in inspect.signature(open_traces).parameters:
            keyword = f"{name}=..."
        elif column := usual_column(name):
            keyword = f"columns={{'{column}': ...}}"
        else:
            continue
        raise InputError(
            f"{function} takes no `{name}`. Give it where the traces are opened: "
            f"{function}(open_traces(traces, {keyword}))."
        )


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
            _refuse_reading(run.__name__, keywords.keys() - inspect.signature(kind).parameters)
            chosen = cast(Chosen, kind(*arguments, **keywords))
            return run(chosen.opened(traces), chosen)

        vars(call)["analysis"] = Analysis(kind, run)
        return documented(kind)(call)

    return declare

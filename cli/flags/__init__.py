"""Flags that several commands share. `app` spreads each dataclass into its fields."""

from .config import ConfigFlags
from .inputs import GroupFlags, InputFlags, TraceFlags
from .options import (
    MODEL,
    VARIABLE,
    Alpha,
    Exclude,
    FailOnLeak,
    Force,
    Groups,
    Json,
    Orders,
    Power,
    Statistic,
    Tests,
    Threshold,
    Traces,
    TwoSets,
)
from .reporting import ReportFlags
from .running import RunFlags, Scheduler

"""Flags that several commands share. `app` spreads each dataclass into its fields."""

from .config import ConfigFlags
from .inputs import GroupFlags, InputFlags, TraceFlags
from .options import (
    MODEL,
    VARIABLE,
    Alpha,
    FailOnLeak,
    Force,
    Groups,
    Json,
    Orders,
    Power,
    Statistic,
    Threshold,
    Traces,
)
from .reporting import ReportFlags
from .running import RunFlags, Scheduler

"""Captures campaigns from a real or a modelled bench, and tests benches and drivers."""

from .capture.campaign import CaptureResult, capture
from .capture.check import BenchCheck, CheckStep, check_bench
from .capture.handover import Progress
from .capture.trial import Trial
from .config import CaptureConfig
from .conformance import ConformanceError, check_scope
from .instruments import Ability, Hello, Request, Segments
from .virtual_bench import VirtualBench

__all__ = [
    "Ability",
    "BenchCheck",
    "CaptureConfig",
    "CaptureResult",
    "CheckStep",
    "ConformanceError",
    "Hello",
    "Progress",
    "Request",
    "Segments",
    "Trial",
    "VirtualBench",
    "capture",
    "check_bench",
    "check_scope",
]

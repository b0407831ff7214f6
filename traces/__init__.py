"""Trace sets: the store, other formats, and lazy views of them."""

from ..runtime.progress import show_progress
from .conversion import convert
from .inputs.opening import open_traces
from .store import write_store
from .traceset import Batch, Scale, TraceSet

__all__ = ["Batch", "Scale", "TraceSet", "convert", "open_traces", "show_progress", "write_store"]

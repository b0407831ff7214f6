"""Trace sets: the store, other formats, and lazy views of them."""

from .inputs.opening import open_traces
from .progress import show_progress
from .store import write_store
from .traceset import Batch, Scale, TraceSet
from .writing.conversion import convert

__all__ = ["Batch", "Scale", "TraceSet", "convert", "open_traces", "show_progress", "write_store"]

"""Trace sets: the store, other formats, and lazy views of them."""

from .traceset import Batch, Scale, TraceSet

__all__ = ["Batch", "Scale", "TraceSet"]

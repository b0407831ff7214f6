"""Aligns, filters and cuts traces. Each result is a set that is worked out as it is read."""

from .cutting import cut
from .filters import Absolute, BandPass, Decimate, MovingAverage, RemoveMean
from .saving import plot_alignment
from .steps import Elastic, Static, dropped_traces, process

__all__ = [
    "Absolute",
    "BandPass",
    "Decimate",
    "Elastic",
    "MovingAverage",
    "RemoveMean",
    "Static",
    "cut",
    "dropped_traces",
    "plot_alignment",
    "process",
]

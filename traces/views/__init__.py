"""Lazy trace sets made of other trace sets."""

from .concatenation import Concatenation
from .selection import Selection, Subset, WithColumns, parse_range
from .sums import SampleSums

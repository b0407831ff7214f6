"""Lazy trace sets made of other trace sets."""

from .basic import Selection, WithColumns, parse_range
from .concatenation import Concatenation
from .subset import Subset
from .sums import SampleSums

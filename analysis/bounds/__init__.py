"""How many measurements an attack on a masked implementation needs. See docs/bounds.md."""

from .bound import bound
from .result import BoundResult

"""How many measurements an attack on a masked implementation needs."""

from .bound import bound
from .result import BoundResult

"""The known values that traces are sorted by, such as `sbox:3`. See docs/reference/variables.md."""

from .models import ModelName as ModelName
from .variable import Variable as Variable
from .variable import VariableName as VariableName
from .variable import VariableSource as VariableSource
from .variable import open_labelled as open_labelled

"""The catalogue of notices: each one's code, its text, and whether it puts a pass in doubt.

Call an entry with the facts to get a `Notice`. `CATALOGUE` holds all entries by their codes.
"""

# ruff: noqa: F403
from .analyses import *
from .doubts import *
from .entry import CATALOGUE
from .gate import *
from .targets import *
from .traces import *

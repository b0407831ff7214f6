"""Turns circuits and verified gadgets into assembly, for any CPU that an `InstructionSet` names."""

from .allocation import Block, Step
from .circuits import count_operations, fold_complements, split_xnors
from .gadgets import circuit_block, fenced, gadget_macro
from .listing import (
    AssemblyText,
    InstructionSet,
    line,
    paragraphs,
    plan_block,
    write_actions,
    write_block,
)

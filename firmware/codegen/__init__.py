"""Turns circuits and verified gadgets into assembly, for any CPU that an `InstructionSet` names."""

"""Writes a trace set in the formats of other tools, or as a store."""

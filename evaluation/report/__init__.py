"""The report: one self-contained page, with its figures and data beside it."""

from .writer import require_room, write_report

__all__ = ["require_room", "write_report"]

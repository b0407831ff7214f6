"""The command line. Only the command that runs is imported, so that `--help` is quick."""

from .app import main

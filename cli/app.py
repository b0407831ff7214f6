"""Gathers the commands, and turns what goes wrong into one line and an exit status."""

import atexit
import functools
import gc
import inspect
import io
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer

from ..errors import BenchError, InputError
from .commands import COMMANDS

BAD_INPUT, BENCH_FAILURE, INTERNAL_ERROR, INTERRUPTED = 2, 3, 4, 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    # Importing Numba makes so many objects that collecting among them costs half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A file's name may hold anything.
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Describing all commands' flags to Typer takes longer than starting Python does.
    named = [command for command in COMMANDS if [command.__name__] == words[:1]]
    build_app(named or COMMANDS)(
        _spread_against(words), prog_name="leakgauge", obj=["leakgauge", *words]
    )


def _spread_against(words: list[str]) -> list[str]:
    """A shell turns `--against b/*` into many words, all but one of which would join group 0."""
    spread, following = [], False
    for word in words:
        if word.startswith("-"):
            following = word.partition("=")[0] == "--against"
        elif following and spread[-1] != "--against":
            spread.append("--against")
        spread.append(word)
    return spread


def build_app(commands: Sequence[Callable[..., None]] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_leakgauge)
    for command in commands:
        app.command()(_with_exit_status(_with_flag_groups(command)))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"leakgauge {version('leakgauge')}")
        raise typer.Exit


def _leakgauge(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Does masked cryptography leak, at which order, where, and how much?

    Try `leakgauge evaluate demo`, which needs no hardware.
    """


def _with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields, so that commands can share flags."""
    spread: list[inspect.Parameter] = []
    groups: dict[str, tuple[Any, list[str]]] = {}
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            fields = inspect.signature(parameter.annotation).parameters
            groups[parameter.name] = parameter.annotation, list(fields)
            spread += fields.values()
        else:
            spread.append(parameter)

    def gathered(**values: Any) -> None:
        made = {
            name: kind(**{field: values.pop(field) for field in fields})
            for name, (kind, fields) in groups.items()
        }
        command(**made, **values)

    functools.update_wrapper(gathered, command)
    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    vars(gathered)["__signature__"] = inspect.Signature(flat)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**values: Any) -> None:
        try:
            from ..traces import show_progress

            with show_progress():
                command(**values)
        except (InputError, BenchError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(
                BAD_INPUT if isinstance(error, InputError) else BENCH_FAILURE
            ) from None
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            raise typer.Exit(INTERRUPTED) from None
        except typer.Exit:
            raise
        except BrokenPipeError:
            # Whoever read the output has gone. Status 1 would mean a leak.
            sys.stdout = io.StringIO()
            raise typer.Exit(INTERRUPTED) from None
        except Exception:
            traceback.print_exc()
            print("error: this is a fault in leakgauge. Please report it.", file=sys.stderr)
            raise typer.Exit(INTERNAL_ERROR) from None

    return guarded

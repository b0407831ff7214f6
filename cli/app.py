"""Gathers the commands, and turns what goes wrong into one line and an exit status."""

import atexit
import gc
import inspect
import io
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, is_dataclass
from typing import Annotated, Any, get_origin, get_type_hints

import typer

from ..errors import BenchError, InputError
from ..runtime.settings import Declared, declared
from .commands import COMMANDS, command_named
from .output import print_result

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
    with _exit_status():
        usable = [word for word in words if not word.startswith("-")][:1]
        # Only help and a mistyped name need the other commands, and building them takes time.
        app = build_app(usable, usable if words and words[0] in COMMANDS else COMMANDS)
    app(_spread_against(words), prog_name="leakgauge", obj=["leakgauge", *words])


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


def build_app(
    usable: Collection[str] = COMMANDS, listed: Collection[str] = COMMANDS
) -> typer.Typer:
    """The other commands are only listed, since importing one can take a second."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_leakgauge)
    for name in listed:
        summary = COMMANDS[name]
        command = command_named(name) if name in usable else lambda: None
        text = f"{summary}\n\n{inspect.getdoc(command) or ''}".strip()
        app.command(name, help=text, short_help=summary)(_for_typer(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        with _exit_status():
            print_result(f"leakgauge {version('leakgauge')}")
        raise typer.Exit


def _leakgauge(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Does masked cryptography leak, at which order, where, and how much?

    Try `leakgauge evaluate demo`, which needs no hardware.
    """


def _for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields, and make a flag of each declared option."""
    shown: dict[str, inspect.Parameter] = {}

    def reader(parameter: inspect.Parameter) -> Callable[[dict[str, Any]], Any]:
        kind, name = parameter.annotation, parameter.name
        if isinstance(kind, type) and is_dataclass(kind):
            hints = get_type_hints(kind, include_extras=True)
            fields = (
                each.replace(annotation=hints[each.name])
                for each in inspect.signature(kind).parameters.values()
            )
            readers = {each.name: reader(each) for each in fields if _is_flag(each.annotation)}
            return lambda values: kind(**{key: read(values) for key, read in readers.items()})
        option = declared(
            kind, MISSING if parameter.default is parameter.empty else parameter.default
        )
        if name in shown:
            raise TypeError(f"two options of one command are named {name}")
        shown[name] = _flag(name, option) if option else parameter
        return lambda values: _value(name, option, values[name]) if option else values[name]

    readers = {name: reader(each) for name, each in inspect.signature(command).parameters.items()}

    def run(**values: Any) -> None:
        with _exit_status():
            from ..traces import show_progress

            with show_progress():
                command(**{name: read(values) for name, read in readers.items()})

    flat = [each.replace(kind=each.KEYWORD_ONLY) for each in shown.values()]
    vars(run)["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def _is_flag(annotation: Any) -> bool:
    return annotation is typer.Context or get_origin(annotation) is Annotated


def _flag(name: str, declaration: Declared) -> inspect.Parameter:
    option, kind, default = declaration
    text = option.help
    if get_origin(kind) in (list, dict):
        kind, default, text = list[str] | None, None, f"{text} May be repeated."
    names = [*["-o"] * (name == "output"), option.flag_for(name)]
    flag = typer.Option(
        *names, metavar=option.metavar, min=option.least, max=option.most, help=text
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is MISSING else default,
        annotation=Annotated[kind, flag],
    )


def _value(name: str, declaration: Declared, given: Any) -> Any:
    """A table is typed as NAME=VALUE, once for each entry."""
    if get_origin(declaration.kind) is not dict:
        return declaration.default if given is None else given
    table: dict[str, str] = {}
    for text in given or ():
        key, _, value = text.partition("=")
        if not key or not value or key in table:
            raise InputError(
                f"{declaration.option.flag_for(name)} {text} is not understood. Write "
                f"{declaration.option.metavar}, with each name once."
            )
        table[key] = value
    return table


@contextmanager
def _exit_status() -> Iterator[None]:
    try:
        yield
    except (InputError, BenchError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else BENCH_FAILURE)
    except MemoryError:
        print(
            "error: out of memory. Raise this process's limit, choose fewer samples with "
            "--samples A:B, or set LEAKGAUGE_THREADS lower.",
            file=sys.stderr,
        )
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt as interrupt:
        print("interrupted", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except typer.Exit:
        raise
    except BrokenPipeError:
        # Whoever read the output has gone. Status 1 would mean a leak.
        sys.stdout = io.StringIO()
        sys.exit(INTERRUPTED)
    except Exception:
        traceback.print_exc()
        print("error: this is a fault in leakgauge. Please report it.", file=sys.stderr)
        sys.exit(INTERNAL_ERROR)

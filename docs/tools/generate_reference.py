"""Writes the reference's pages of commands, keys, notices and Python from the declarations.

`make reference` runs it. The pages are committed, so that they can be read without the site.
"""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel

from leakgauge.analysis.registry import ANALYSES, function_of, result_name
from leakgauge.ciphers import CIPHER_MODULES
from leakgauge.ciphers.declaration import Cipher, Intermediate
from leakgauge.cli.app import build_app
from leakgauge.cli.flags import ReportFlags, RunFlags
from leakgauge.errors.notices import CATALOGUE
from leakgauge.errors.wording import listed
from leakgauge.evaluation.config.loading import is_array, models_in
from leakgauge.evaluation.config.schema import Config
from leakgauge.evaluation.emulation.specs.spec import Spec
from leakgauge.evaluation.inputs import GroupSettings, ReadSettings
from leakgauge.runtime.settings import declared

FOLDER = Path(__file__).resolve().parents[1] / "reference"
MARK = "<!-- Generated from the declarations. Change those, and run `make reference`. -->"
PUBLIC = (
    *("traces", "analysis", "analysis.alignment", "analysis.certification", "evaluation"),
    *("evaluation.first_order", "masking", "acquisition", "ciphers", "errors"),
)
SHARED_FLAGS = {
    "Reading traces": ReadSettings,
    "Choosing groups": GroupSettings,
    "Long runs": RunFlags,
    "Writing a report": ReportFlags,
}
LONGEST_DEFAULT = 60


def table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    titles = list(titles)
    cells = [titles, ["---"] * len(titles), *rows]
    shown = ((" ".join(str(cell).replace("|", "\\|").split()) for cell in row) for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in shown)


def code(value: Any) -> str:
    return "" if value is None or value is False or value in ("", (), [], {}) else f"`{value}`"


def prose(docstring: str | None) -> str:
    """Make a docstring Markdown: fence examples and layouts, and list `name: text` lines."""
    parts = inspect.cleandoc(docstring or "").replace("\b\n", "").split("\n\n")
    for number, part in enumerate(parts):
        if part.startswith(">>>"):
            parts[number] = f"```pycon\n{part}\n```"
        elif re.match(r"\w+: ", part):
            parts[number] = re.sub(r"(?m)^(\w+): ", r"- `\1`: ", part)
        elif re.match(r".*:\n  ", part):
            parts[number] = f"```text\n{part}\n```"
    return "\n\n".join(parts)


def link(title: str, page: str = "") -> str:
    return f"[{title}]({page}#{title.strip('`').lower().replace(' ', '-').replace('.', '')})"


def flag_rows(flags: Iterable[Any]) -> str:
    def row(flag: Any) -> tuple[str, str, str]:
        name = f"{', '.join(flag.opts)} {flag.metavar or ''}".strip()
        name = name if flag.param_type_name == "option" else flag.metavar or flag.name.upper()
        return f"`{name}`", "required" if flag.required else code(flag.default), flag.help or ""

    return table(("give", "default", "meaning"), map(row, flags))


def commands() -> Iterator[str]:
    yield "`leakgauge COMMAND --help` says the same. See also [output and statuses](output.md)."
    found: dict[str, Any] = vars(typer.main.get_command(build_app()))["commands"]
    yield table(("command", "does"), ((link(f"`{n}`"), c.short_help) for n, c in found.items()))
    usual = {flag.name: flag for flag in found["ttest"].params}
    shared = {
        title: [
            usual[name]
            for name, hint in get_type_hints(flags, include_extras=True).items()
            if declared(hint, None)
        ]
        for title, flags in SHARED_FLAGS.items()
    }
    for name, command in found.items():
        own, taken = {(flag.name, flag.help): flag for flag in command.params}, []
        for title, flags in shared.items():
            if (common := {(flag.name, flag.help) for flag in flags}) <= own.keys():
                own = {key: flag for key, flag in own.items() if key not in common}
                taken.append(link(title).lower())
        yield from (f"## `{name}`", prose(command.help), flag_rows(own.values()))
        if taken:
            yield f"It also takes the flags for {listed(taken)}."
        if name in ANALYSES:
            result = get_type_hints(inspect.unwrap(function_of(name)))["return"].__name__
            yield (
                f"{link(f'`{result}`', 'python.md')} describes the result and its JSON. "
                f"In the JSON of `evaluate`, it is `{result_name(name)}`."
            )
    for title, flags in shared.items():
        yield from (f"## {title}", flag_rows(flags))


def key_rows(model: type[BaseModel]) -> Iterator[tuple[str, str, str]]:
    for name, field in model.model_fields.items():
        if field.description and not any(models_in(field.annotation)):
            default = field.get_default(call_default_factory=True)
            shown = code(default) and f"`{json.dumps(default, default=str)}`"
            kinds = field.annotation, *get_args(field.annotation)
            choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
            is_said = int in kinds or all(str(each) in field.description for each in choices)
            more = "" if is_said else f" One of {', '.join(f'`{each}`' for each in choices)}."
            yield (
                f"`{name}`",
                "required" if field.is_required() else shown,
                field.description + more,
            )


def keys(model: type[BaseModel], title: str, seen: dict[str, list[Any]]) -> str:
    """Tabulate a table's keys, or point to an earlier table that has them all."""
    rows = [row for row in key_rows(model) if row[0] != "`step`"]
    for other, earlier in seen.items():
        if len(rows) > 2 and set(rows) <= set(earlier):
            taken, lacking = (
                [r[0] for r in earlier if (r in rows) == has] for has in (True, False)
            )
            if len(taken) < len(lacking):
                return f"It takes these keys of {other}: {listed(taken)}."
            return f"It takes the keys of {other}{f', except {listed(lacking)}' * bool(lacking)}."
    seen[title] = rows
    return table(("key", "default", "meaning"), rows) if rows else ""


def sections(model: type[BaseModel], seen: dict[str, list[Any]], path: str = "") -> Iterator[str]:
    """Describe each table of TOML that lies in `model`."""
    for name, field in model.model_fields.items():
        title = f"`[[{path}{name}]]`" if is_array(field) else f"`[{path}{name}]`"
        if kinds := list(models_in(field.annotation)):
            yield from (f"## {title}", field.description or "")
        for kind in kinds:
            if step := kind.model_fields.get("step"):
                names = (f'`step = "{each}"`' for each in get_args(step.annotation))
                yield f"### {listed(names, 'or')}"
            yield prose(kind.__doc__) if kind.__doc__ != field.description else ""
            yield keys(kind, title, seen)
            yield from sections(kind, seen, f"{path}{name}.")


def config_keys() -> Iterator[str]:
    yield "The keys of a [config](../guides/configs.md). `--set section.key=value` overrides one."
    yield from sections(Config, {})


def spec_keys() -> Iterator[str]:
    yield f"The keys of a [spec](../guides/specs.md). {prose(Spec.__doc__)}"
    yield keys(Spec, "", {})
    yield from sections(Spec, {})


def notices() -> Iterator[str]:
    yield (
        "A notice is a warning with a code, which programs should go by. One that puts a pass in "
        "doubt is a\n*caveat*. It makes `--fail-on-leak` fail, unless the test allows for its "
        "cause."
    )
    rows = (
        (f"`{name}`", entry.meaning, "yes" if entry.doubt else "")
        for name, entry in sorted(CATALOGUE.items())
    )
    yield table(("code", "meaning", "puts a pass in doubt"), rows)


def call(name: str, function: Any) -> str:
    def shown(each: inspect.Parameter) -> inspect.Parameter:
        default = ... if len(repr(each.default)) > LONGEST_DEFAULT else each.default
        return each.replace(annotation=each.empty, default=default)

    taken = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([shown(each) for each in taken if each.name != "self"]))
    return name + re.sub(r"<[^<>]*>|Ellipsis", "...", text).replace("None, None, None", "None")


def described(name: str, value: Any) -> Iterator[str]:
    """A class or a module shows the functions that its docstring names, and no others."""
    yield f"### `{name}`"
    if inspect.isfunction(value):
        yield f"```text\n{call(name, value)}\n```"
    yield prose(value.__doc__)
    named = dict.fromkeys(re.findall(r"`([a-z]\w*)[`(]", value.__doc__))
    for member in () if inspect.isfunction(value) else named:
        function = getattr(value, member, None)
        if callable(function) and function.__doc__:
            yield f"**`{call(f'{name}.{member}', function)}`**\n\n{prose(function.__doc__)}"


def python() -> Iterator[str]:
    yield (
        "These are the public names; [the guide](../guides/python.md) shows them at work. A "
        "class's public\nmembers are those that its text names. All else may change."
    )
    packages = {f"leakgauge.{name}": import_module(f"leakgauge.{name}") for name in PUBLIC}
    rows = (
        (link(f"`{name}`"), ", ".join(map(code, sorted(each.__all__, key=str.lower))))
        for name, each in packages.items()
    )
    yield table(("package", "names"), rows)
    homes: dict[Any, str] = {}
    for name, package in packages.items():
        yield from (f"## `{name}`", prose(package.__doc__))
        for each in sorted(package.__all__, key=str.lower):
            if (home := homes.setdefault(value := getattr(package, each), name)) == name:
                yield from described(each, value)
            else:
                yield f"It also has {link(f'`{each}`')}, as `{home}` does."


def step_rows(cipher: Cipher) -> Iterator[tuple[str, ...]]:
    """One row has all rounds of a step."""
    steps: dict[str, dict[str, Intermediate]] = {}
    for name, each in cipher.intermediates.items():
        step, at, number = name.partition("@")
        steps.setdefault(step + "@R" * bool(at), {})[number] = each
    for name, by_round in steps.items():
        rounds, last = list(by_round), [*by_round.values()][-1]
        reached = [
            f"{number or 'yes'} ({each.text}{', `--known`' * bool(each.second_guess)})"
            for number, each in by_round.items()
            if each.guess or each.second_guess
        ]
        yield (
            f"`{name}`",
            f"{rounds[0]} to {rounds[-1]}" if rounds[0] else "",
            last.description,
            f"{last.parts} of {last.bits} bits",
            f"all ({last.text})" if len(reached) == len(rounds) > 2 else ", ".join(reached),
        )


def intermediates() -> Iterator[str]:
    yield (
        "These values inside a cipher serve as [variables](variables.md), such as "
        "`present.sbox@2:3`.\nThe last column has the rounds that an attack can reach, with the "
        "texts that it needs. The other\nrounds can be measured and tested, given `key` and "
        "`plaintext`, or in decryption `ciphertext`."
    )
    for module in CIPHER_MODULES:
        yield from (f"## {next(iter(module.CIPHERS.values())).title}", prose(module.__doc__))
        for key, cipher in module.CIPHERS.items():
            yield f"### `{key}`"
            yield f"A target calls it `{cipher.name}`. Its key has {cipher.key_bytes:,} bytes."
            yield table(("step", "R", "value", "parts", "can be attacked"), step_rows(cipher))


def pages() -> dict[Path, str]:
    made = {
        "commands": ("Commands", commands),
        "config-keys": ("Config keys", config_keys),
        "spec-keys": ("Spec keys", spec_keys),
        "intermediates": ("Intermediates", intermediates),
        "notices": ("Notices", notices),
        "python": ("Python", python),
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, (f"# {title}", MARK, *parts()))) + "\n"
        for name, (title, parts) in made.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")

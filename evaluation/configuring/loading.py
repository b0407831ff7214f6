"""Reads a config from TOML, with overrides, and says exactly what is wrong with a bad one."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from ...errors import InputError
from ...traces.formats.text import reading_text
from .config import Config
from .keys import all_keys, anchor_paths, is_array, models_in, override

Model = TypeVar("Model", bound=BaseModel)


def packaged_configs() -> dict[str, str]:
    """Return the text of each packaged config, by name."""
    files = sorted(resources.files("leakgauge.configs").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): file.read_text(encoding="utf-8")
        for file in files
        if file.name.endswith(".toml")
    }


def load_config(source: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read a TOML file, or the packaged config of that name. An override is `section.key=value`.

    Paths in a file count from the file's folder, and paths in an override from the current one.

    >>> load_config("demo", ["virtual.shares=2"]).virtual.shares
    2
    """
    path, packaged = Path(source).expanduser(), packaged_configs()
    if path.is_file():
        with reading_text(path) as file:
            text = file.read()
    elif str(source) in packaged:
        text = packaged[str(source)]
    else:
        raise InputError(
            f"{source} is neither a file nor a packaged config ({', '.join(packaged)}). "
            "Check the name."
        )
    table = _parsed(text, source)
    if path.is_file():
        anchor_paths(table, path.parent)
    settings = [overrides] if isinstance(overrides, str) else overrides
    overridden = [override(table, setting) for setting in settings]
    return validated(Config, table, str(source), text, overridden)


def load_model(model: type[Model], path: Path) -> Model:
    """Read a TOML file of another kind than a config, with the same care."""
    with reading_text(path) as file:
        text = file.read()
    return validated(model, _parsed(text, path), str(path), text)


def validated(
    model: type[Model],
    table: Mapping[str, Any],
    source: str,
    text: str,
    overridden: Sequence[str] = (),
) -> Model:
    """Refuse a table by naming the key at fault, and its line in `text` or its override."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise InputError(_explain(model, error.errors()[0], source, text, overridden)) from error


def _parsed(text: str, source: str | Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "Write a Windows path in 'single quotes'." if "\\" in text else "Mend that line."
        if Path(source).suffix.lower() not in ("", ".toml"):
            hint = "If it holds traces, give it to `leakgauge ttest`, or as input.traces."
        raise InputError(f"{source} is not valid TOML: {error}. {hint}") from error
    # In a comment it does no harm, but a path or a name would be another one.
    if "\ufffd" in str(table):
        raise InputError(f"{source} has a value with letters that are not UTF-8. Save it as UTF-8.")
    return table


def _explain(
    model: type[BaseModel],
    error: Mapping[str, Any],
    source: str,
    text: str,
    overridden: Sequence[str],
) -> str:
    parts, known = _place(model, error)
    key, plain = ".".join(parts), [part for part in parts if not part.isdecimal()]
    related = (
        each
        for each in reversed(overridden)
        if key and (f"{each}.".startswith(f"{key}.") or key.startswith(f"{each}."))
    )
    given = next(related, None)
    place = f"--set {given}" if given else source + _line_of(parts, text)
    if error["type"] == "extra_forbidden":
        same_name = [each for each in known if each.rpartition(".")[2] == parts[-1]]
        near = difflib.get_close_matches(".".join(plain), known, n=1, cutoff=0.75) or same_name
        siblings = [each for each in known if each.split(".")[:-1] == plain[:-1]]
        hint = (
            f"Did you mean {' or '.join(near)}?" if near else f"Choose from {', '.join(siblings)}."
        )
        return f"{place}: '{key}' is not a config key. {hint}"
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        return f"{source}: {cause}"
    if error["type"] == "missing":
        return f"{place}: {key} is missing. Add it."
    if error["type"].startswith("union_tag"):
        name = error["ctx"]["discriminator"].strip("'")
        kinds = models_in(known[".".join(plain)].annotation)
        tags = [tag for kind in kinds for tag in get_args(kind.model_fields[name].annotation)]
        fault = f"cannot be {error['ctx']['tag']!r}" if "tag" in error["ctx"] else "is missing"
        return f"{place}: {key}.{name} {fault}. Choose from {', '.join(tags)}."
    if is_array(known.get(".".join(plain))) and error["type"] != "value_error":
        return f"{place}: {plain[-1]} is an array of tables. Head each one [[{'.'.join(plain)}]]."
    if error["type"] == "model_type":
        cause = f"it should be a section, headed [{key}]"
    if error["type"] == "value_error" and isinstance(error["input"], dict):
        return f"{place}: in {key}, {cause.rstrip('.')}."
    return f"{place}: {key} cannot be {error['input']!r}: {cause.rstrip('.')}."


def _place(
    model: type[BaseModel], error: Mapping[str, Any]
) -> tuple[list[str], dict[str, FieldInfo]]:
    """Return the key at fault, as `--set` would name it, and the keys that can stand there."""
    known, parts, steps = dict(all_keys(model)), [], list(error["loc"])
    while steps:
        step = steps.pop(0)
        above = ".".join(part for part in parts if not part.isdecimal())
        if isinstance(step, int) and is_array(known.get(above)):
            parts.append(str(step + 1))
            # pydantic names the kind of table next, and only that kind's keys are of use.
            for kind in models_in(known[above].annotation):
                fields = kind.model_fields.values()
                if steps and any(steps[0] in get_args(field.annotation) for field in fields):
                    known = {above: known[above], **dict(all_keys(kind, f"{above}."))}
                    steps.pop(0)
                    break
        elif f"{above}.{step}".lstrip(".") in known or error["type"] == "extra_forbidden":
            parts.append(str(step))
        else:
            break  # The rest is the branch of a union that pydantic tried.
    return parts, known


def _line_of(parts: list[str], text: str) -> str:
    section, tables = "", Counter[str]()
    for number, line in enumerate(text.splitlines(), 1):
        if heading := re.match(r"\s*\[\[\s*([\w.-]+)\s*\]\]", line):
            tables[heading[1]] += 1
            section = found = f"{heading[1]}.{tables[heading[1]]}"
        elif heading := re.match(r"\s*\[\s*([\w.-]+)\s*\]", line):
            section = found = heading[1]
        elif entry := re.match(r"\s*([\w.-]+)\s*=", line):
            found = f"{section}.{entry[1]}".lstrip(".")
        else:
            continue
        if found.split(".") == parts:
            return f", line {number}"
    return ""

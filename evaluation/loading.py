"""Reads a config from TOML, with overrides, and says exactly what is wrong with a bad one."""

import difflib
import glob
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from ..errors import InputError
from ..traces.formats.text import reading_text
from .config import Config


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
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "Write a Windows path in 'single quotes'." if "\\" in text else "Mend that line."
        raise InputError(f"{source} is not valid TOML: {error}. {hint}") from error
    if path.is_file():
        anchor_paths(table, path.parent)
    overridden = [_override(table, override) for override in overrides]
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], str(source), text, overridden)) from error


def all_keys(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each section's and each key's dotted name, with its pydantic field."""
    for name, field in model.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from all_keys(kind, f"{prefix}{name}.")


def _override(table: dict[str, Any], override: str) -> str:
    key, equals, text = (part.strip() for part in override.partition("="))
    *sections, name = key.split(".")
    if not equals or not sections:
        raise InputError(f"--set {override} is not understood. Write it as section.key=value.")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise InputError(f"--set {override}: '{section}' is a value, not a section. Check it.")
    field = dict(all_keys()).get(key)
    # A key in hex, or a file named 1e5, must stay text although it reads as a number.
    takes_text = field is None or str in (field.annotation, *get_args(field.annotation))
    table[name] = text
    if not takes_text or text[:1] in tuple("\"'[{"):
        with suppress(tomllib.TOMLDecodeError):
            table[name] = tomllib.loads(f"value = {text}")["value"]
    return key


def anchor_paths(table: dict[str, Any], folder: Path) -> None:
    """What is not found beside the config stays as it is: it may name a column."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(each) for each in value]
        if isinstance(value, dict):
            return {name: anchored(each) for name, each in value.items()}
        if not isinstance(value, str) or not value:
            return value
        name = value.rpartition("=")[0] or value
        found = (folder / value).exists() or (folder / name).exists()
        found = found or glob.glob(value, root_dir=folder, recursive=True)  # noqa: PTH207
        return str(folder / value) if found else value

    profile = table.get("profile")
    for files in (table.get("input"), profile.get("input") if isinstance(profile, dict) else None):
        for key in ("traces", "against", "groups", "columns"):
            if isinstance(files, dict) and key in files:
                files[key] = anchored(files[key])


def _explain(error: Mapping[str, Any], source: str, text: str, overridden: list[str]) -> str:
    known = dict(all_keys())
    parts = [str(part) for part in error["loc"]]
    while error["type"] != "extra_forbidden" and parts and ".".join(parts) not in known:
        parts.pop()  # pydantic appends the branch of a union that it tried.
    key = ".".join(parts)
    given = next((each for each in overridden if key and f"{each}.".startswith(f"{key}.")), None)
    place = f"--set {given}" if given else source + _line_of(parts, text)
    if error["type"] == "extra_forbidden":
        same_name = [each for each in known if each.rpartition(".")[2] == parts[-1]]
        near = difflib.get_close_matches(key, known, n=1, cutoff=0.75) or same_name
        siblings = [each for each in known if each.split(".")[:-1] == parts[:-1]]
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(siblings)}."
        return f"{place}: '{key}' is not a config key. {hint}"
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        return f"{source}: {cause}"
    if error["type"] == "model_type":
        cause = f"it should be a section, headed [{key}]"
    return f"{place}: {key} cannot be {error['input']!r}: {cause.rstrip('.')}."


def _line_of(parts: list[str], text: str) -> str:
    section = ""
    for number, line in enumerate(text.splitlines(), 1):
        if heading := re.match(r"\s*\[\s*([\w.-]+)\s*\]", line):
            section = found = heading[1]
        elif entry := re.match(r"\s*([\w.-]+)\s*=", line):
            found = f"{section}.{entry[1]}".lstrip(".")
        else:
            continue
        if found.split(".") == parts:
            return f", line {number}"
    return ""

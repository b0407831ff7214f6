"""The sections of a config, and how declared settings become one."""

from collections.abc import Callable
from dataclasses import MISSING
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from .settings import Declared, Settings, options_of

SEED_LIMIT = 2**63


class Section(BaseModel):
    """A table of a config. Unknown keys and numbers that are not finite are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def given_keys(self) -> list[str]:
        """Return the keys that differ from their defaults, so that a saved config loads again."""
        fields = type(self).model_fields
        return [key for key, field in fields.items() if getattr(self, key) != field.default]


def config_key(
    default: Any, description: str, *, names: Literal["path", "code"] | None = None, **limits: Any
) -> Any:
    """Declare a key of a `Section`. `names` marks one whose value leads to a file or to code."""
    marks: Any = names and {"names": names}
    return Field(default, description=description, json_schema_extra=marks, **limits)


Chosen = TypeVar("Chosen", bound=Settings)


def section_of(settings: type[Settings], *, without: tuple[str, ...] = ()) -> Any:
    """Return a `Section` with a key for each option.

    Whoever takes it `without` some has to check the rest against each other.
    """
    keys: dict[str, Any] = {
        name: key_of(each) for name, each in options_of(settings).items() if name not in without
    }

    def fit_together(section: Section) -> Section:
        settings_in(section, settings)
        return section

    checks: Any = {} if without else {"fit": model_validator(mode="after")(fit_together)}
    name = settings.__name__.replace("Settings", "Config")
    return create_model(name, __base__=Section, __validators__=checks, **keys)


def settings_in(section: Section, settings: type[Chosen], **others: Any) -> Chosen:
    """Return what a section says of `settings`, with `others` in place of its own."""
    return settings(**section.model_dump(include=set(options_of(settings))) | others)


def key_of(declaration: Declared) -> tuple[Any, Any]:
    option, kind, default = declaration
    written = _written_as(kind, is_path=option.is_path)
    default = ... if default is MISSING else written(default)
    names = "path" if option.is_path else None
    field = config_key(default, option.help, names=names, ge=option.least, le=option.most)
    return Annotated[kind, BeforeValidator(written), checked_by(option.check)], field


def checked_by(check: Callable[[Any], object] | None) -> AfterValidator:
    """Annotate a key whose value, unless it is None, must pass a check that raises `InputError`."""

    def checked(value: Any) -> Any:
        if check and value is not None:
            check(value)
        return value

    return AfterValidator(checked)


def _written_as(kind: Any, *, is_path: bool) -> Callable[[Any], Any]:
    """Where a flag takes text with commas, TOML has numbers and lists too."""
    kinds = [get_origin(each) or each for each in (kind, *get_args(kind))]

    def written(value: Any) -> Any:
        if value is None or isinstance(value, dict):
            return value
        parts = list(map(str, value if isinstance(value, list | tuple) else [value]))
        if list in kinds:
            pieces = parts if is_path else (each for part in parts for each in part.split(","))
            return list(filter(None, pieces))
        return ",".join(parts) if str in kinds else value

    return written

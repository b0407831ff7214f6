"""The flags that name a config, and change it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from ...evaluation.configuring.config import Config


@dataclass(frozen=True)
class ConfigFlags:
    source: Annotated[
        str, Argument(metavar="CONFIG", help="A TOML file, or a name from `leakgauge configs`.")
    ]
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="SECTION.KEY=VALUE", help="Override a value. May be repeated."),
    ] = None

    def load(self) -> "Config":
        from ...evaluation import load_config

        return load_config(self.source, self.overrides or ())

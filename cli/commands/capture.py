from pathlib import Path
from typing import Annotated

from typer import Option

from ..flags import ConfigFlags, Force, Json
from ..output import show


def capture(
    config: ConfigFlags,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The campaign's folder.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Capture a fixed-against-random campaign."""
    from ... import acquisition
    from ...evaluation.findings import MODELLED

    result = acquisition.capture(config.load(), output, overwrite=force)
    text = f"Captured {result.n_traces:,} traces into {output}, with seed {result.seed}."
    text += f"\n{MODELLED}" if result.modelled else ""
    show(text, result.to_json(), result.warnings, as_json=as_json)

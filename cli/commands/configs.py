from typing import Annotated

from typer import Argument

from ...errors import InputError
from ..flags import Json
from ..output import show


def configs(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The config to print.")] = None,
    as_json: Json = False,
) -> None:
    from ...evaluation.configuring.loading import packaged_configs

    texts = packaged_configs()
    if name is None:
        summaries = {each: text.splitlines()[0].lstrip("# ") for each, text in texts.items()}
        width = max(map(len, texts)) + 2
        lines = [f"{each:<{width}}{summary}" for each, summary in summaries.items()]
        show("\n".join(lines), {"configs": summaries}, (), as_json=as_json)
    elif name in texts:
        show(texts[name].rstrip(), {"name": name, "text": texts[name]}, (), as_json=as_json)
    else:
        raise InputError(f"no packaged config is named '{name}'. Choose from {', '.join(texts)}.")

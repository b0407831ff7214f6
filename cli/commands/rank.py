"""`rank`, which takes scores in the place of traces."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from ...analysis.attacks.given_scores.key_rank import KeyRankSettings, rank_scores
from ...evaluation.inputs import ReadSettings
from ...runtime.output import require_free
from ...runtime.settings import Option
from ...traces import TraceSet
from ..output import Force, Json, require_picture, save_picture, show


def rank(
    scores: Annotated[
        Path,
        Argument(metavar="SCORES", help="Parts x guesses, or traces x parts x guesses or values."),
    ],
    traces: Annotated[
        list[str] | None,
        Argument(metavar="[TRACES]...", help="With --variable: the scored set, for its texts."),
    ] = None,
    *,
    settings: KeyRankSettings,
    reading: ReadSettings,
    output: Annotated[
        Path | None, Option("Plot the rank against the traces: a .png, .pdf or .svg.", "FILE")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """SCORES is a .npy, .npz, HDF5, MATLAB or text file. A higher score is a better one.

    Without --variable, the scores are of guesses, and --key has the right guess for each part.
    With it, --key is the cipher's key, and TRACES or --column give the texts. In a single trace, a
    probability of 0 counts as the smallest that its type can hold, so that it rules no key out.

    The JSON has the keys of `cpa` on the key and its rank, and the scores' `kind`.
    """
    if output:
        require_picture(output)
        require_free([output], overwrite=force, inputs=[scores])

    def opened(source: Any, key: str | None) -> TraceSet:
        return replace(reading, key=key).open(source)

    result = rank_scores(scores, reading.key, traces or None, opened, settings)
    text, data = str(result), result.to_json()
    if output:
        save_picture((result.experiments or result).plot(), output, overwrite=force)
        text, data = f"{text}\n\nPlot: {output}", data | {"plot": str(output)}
    show(text, data, result.warnings, as_json=as_json)

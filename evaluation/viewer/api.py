"""The viewer's routes. They only read."""

from importlib import resources
from typing import Annotated

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response

from ...errors import InputError
from ...runtime.web.pages import api_with_page, reply
from .panels import MOST_CURVES
from .viewer import Viewer

MOST_POINTS = 4_000
Index = Annotated[int, Query(ge=0, le=1 << 53)]


def _window(start: Index, stop: Index) -> range:
    if start >= stop:
        raise InputError(f"{start}:{stop} holds no sample. Give an end after the start.")
    return range(start, stop)


Window = Annotated[range, Depends(_window)]


def build_api(viewer: Viewer) -> FastAPI:
    folder = resources.files("leakgauge.evaluation.viewer") / "page"
    api = api_with_page(folder, "requests.js", "panels.js", "details.js", "page.js")

    @api.exception_handler(InputError)
    def refuse(_: Request, error: InputError) -> Response:
        return reply({"error": str(error)}, 400)

    @api.exception_handler(RequestValidationError)
    def misunderstood(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return reply({"error": f"'{first['loc'][1]}' is not understood: {first['msg']}."}, 400)

    @api.get("/api/overview")
    def overview() -> Response:
        return reply(viewer.overview())

    @api.get("/api/progress")
    def progress() -> Response:
        return reply(viewer.progress())

    @api.get("/api/curves")
    def curves(
        window: Window,
        points: Annotated[int, Query(ge=1, le=MOST_POINTS)],
        trace: Annotated[tuple[int, ...], Query(max_length=MOST_CURVES)] = (),
    ) -> Response:
        return reply({"panels": viewer.curves(window, points, trace)})

    @api.get("/api/spectrogram")
    def spectrogram(window: Window, trace: Index) -> Response:
        return reply(viewer.spectrogram(window, trace))

    @api.get("/api/place")
    def place(sample: Index, width: Index = 1) -> Response:
        return reply(viewer.place(sample, width))

    @api.get("/api/commands")
    def commands(window: Window, trace: Index = 0, max_shift: Index = 0) -> Response:
        uses = viewer.source.commands(window, trace, max_shift, grouped=viewer.grouped)
        return reply({"uses": uses})

    return api

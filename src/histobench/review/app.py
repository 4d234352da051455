"""The routes."""

from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from histobench.errors import HistobenchError
from histobench.files.documents import plain
from histobench.progress import log
from histobench.report.scripts import OPENSEADRAGON, STATIC
from histobench.review import views
from histobench.review.access import Reader, reader_with
from histobench.review.actions import MAX_INDEX, Action, perform, summary_of
from histobench.review.guard import Guard
from histobench.review.pictures import MAX_CONTEXT, DamagedImage, Pictures
from histobench.review.seats import Refused, require_seat
from histobench.review.status import status_of
from histobench.review.status_tables import headline, tables
from histobench.review.store import Project

# Not from `mimetypes`: on Windows the registry can make a script text/plain, which browsers will not run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_Index = Annotated[int, Path(ge=0, le=MAX_INDEX)]


def _api(project: Project) -> APIRouter:
    def signed_in(authorization: Annotated[str, Header()] = "") -> Reader:
        with project.reading() as store:
            reader = reader_with(store, authorization.removeprefix("Bearer "))
        if reader is None:
            raise Refused("This link is not valid, or no longer. Ask whoever runs the project for yours.", 401)
        return reader

    api, pictures = APIRouter(prefix="/api/v1", dependencies=[Depends(signed_in)]), Pictures(project)
    you = Depends(signed_in)

    @api.get("/state")
    def state(reader: Reader = you) -> dict[str, Any]:
        with project.reading() as store:
            return views.state(store, reader)

    @api.post("/actions")
    def act(action: Action, reader: Reader = you) -> dict[str, Any]:
        with project.writing() as store:
            perform(store, reader, action)
            return views.state(store, reader)

    @api.get("/status")
    def status() -> dict[str, Any]:
        found = status_of(project, unblind=False)
        return plain(found.to_dict() | {"headline": headline(found), "tables": [vars(t) for t in tables(found)]})

    @api.get("/steps/{step}/summary")
    def summary(step: _Index, reader: Reader = you) -> dict[str, Any]:
        with project.reading() as store:
            return summary_of(store, reader, require_seat(store, reader, step))

    @api.get("/steps/{step}/answers/{position}")
    def answer(step: _Index, position: _Index, reader: Reader = you) -> dict[str, Any]:
        with project.reading() as store:
            return views.earlier_cell(store, reader, step, position)

    @api.get("/steps/{step}/cells/{position}")
    def crop(
        step: _Index, position: _Index, context: Annotated[int, Query(ge=0, le=MAX_CONTEXT)] = 0, reader: Reader = you
    ) -> Response:
        with project.reading() as store:
            cell, image = views.visible_cell(store, reader, step, position)
        return Response(pictures.crop(image, cell["x"], cell["y"], context), media_type="image/png")

    @api.get("/steps/{step}/fields/{position}")
    def field(step: _Index, position: _Index, reader: Reader = you) -> Response:
        with project.reading() as store:
            return JSONResponse(views.image_at(store, reader, step, position))

    @api.get("/steps/{step}/images/{image}/tiles/{level}/{column}/{row}")
    def tile(
        step: _Index,
        image: _Index,
        level: Annotated[int, Path(ge=0, le=20)],
        column: _Index,
        row: _Index,
        reader: Reader = you,
    ) -> Response:
        with project.reading() as store:
            found = views.screened_image(store, reader, step, image)
        return Response(pictures.tile(found, level, column, row), media_type="image/jpeg")

    return api


def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return JSONResponse({"detail": str(error)}, error.status)
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": "The request is malformed."}, 422)
    if isinstance(error, DamagedImage):
        return JSONResponse({"detail": "The server cannot read this image.", "damaged": True}, 503)
    log.warning(str(error))  # it names files, which are not a reader's business
    return JSONResponse({"detail": "The server cannot use one of its files. Its console says which."}, 503)


def make_app(project: Project, url: str = "http://127.0.0.1") -> FastAPI:
    project.upgrade()
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(Guard, url=url)
    app.include_router(_api(project))
    for kind in (Refused, RequestValidationError, HistobenchError):
        app.add_exception_handler(kind, _problem)
    static = {  # the viewer is shared with the reports, and is served from the same folder as the app's own scripts
        file.name: (file.read_bytes().replace(b'from "../../report/static/', b'from "./'), _MEDIA_TYPES[suffix])
        for file in (*files(__package__).joinpath("static").iterdir(), *STATIC.iterdir(), OPENSEADRAGON)
        if (suffix := PurePath(file.name).suffix) in _MEDIA_TYPES
    }

    @app.get("/static/{name}")
    async def asset(name: str) -> Response:
        if name not in static:
            raise Refused("There is no such file.", 404)
        return Response(static[name][0], media_type=static[name][1])

    @app.get("/")
    async def page() -> Response:
        return await asset("index.html")

    return app

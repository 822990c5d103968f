"""The HTTP routes of the labeling page. Each one calls one method of the session."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response

from promm_cli.datasets.images import open_rgb
from promm_cli.labeling.display_text import to_display_text
from promm_cli.labeling.request_guard import SameOriginGuard
from promm_cli.labeling.session import LabelingSession
from promm_cli.labeling.views import ImagePage, SessionState
from promm_cli.utils.errors import PrommError, UsageError

STATIC_DIRECTORY = Path(__file__).with_name("static")
# The Windows registry may map .js to text/plain, which browsers refuse for modules.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
MAX_IMAGE_SIDES = {"small": 320, "large": 1280, "full": 8192}
REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"

Text = Annotated[str, Body(embed=True)]
Count = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Reply:
    state: SessionState
    step_id: str | None = None


def create_app(session: LabelingSession[Any], stop_server: Callable[[], None]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(SameOriginGuard)
    app.add_exception_handler(PrommError, _create_error_response)
    app.add_exception_handler(OSError, _create_error_response)
    _add_answer_routes(app, session)
    _add_class_routes(app, session)
    _add_training_routes(app, session, stop_server)
    _add_file_routes(app, session)
    return app


def _add_answer_routes(app: FastAPI, session: LabelingSession[Any]) -> None:
    @app.get("/api/state")
    def get_state() -> Reply:
        return Reply(session.get_state())

    @app.get("/api/predicted")
    def list_predicted_images(class_name: str, count: Count) -> ImagePage:
        return session.list_predicted_images(class_name, count)

    @app.get("/api/answered")
    def list_answered_images(count: Count, class_name: str | None = None, skipped_only: bool = False) -> ImagePage:
        return session.list_answered_images(class_name, skipped_only, count)

    @app.post("/api/answer")
    def answer_image(
        image_id: Text, label: Annotated[str | None, Body()] = None, is_new_class: Annotated[bool, Body()] = False
    ) -> Reply:
        step_id = session.answer_image(image_id, session.add_class(label) if label and is_new_class else label)
        return Reply(session.get_state(), step_id)

    @app.post("/api/confirm")
    def confirm_images(image_ids: list[str], label: Text, rejected_ids: list[str]) -> Reply:
        step_id = session.confirm_images(image_ids, label, rejected_ids)
        return Reply(session.get_state(), step_id)

    @app.post("/api/undo")
    def undo_step(step_id: Text) -> Reply:
        session.undo_step(step_id)
        return Reply(session.get_state())

    @app.post("/api/lost-answers")
    def resolve_lost_answers(restore: Annotated[bool, Body(embed=True)]) -> Reply:
        session.resolve_lost_answers(restore)
        return Reply(session.get_state())


def _add_class_routes(app: FastAPI, session: LabelingSession[Any]) -> None:
    @app.post("/api/add-class")
    def add_class(name: Text) -> Reply:
        session.add_class(name)
        return Reply(session.get_state())

    @app.post("/api/rename-class")
    def rename_class(name: Text, new_name: Text) -> Reply:
        step_id = session.rename_class(name, new_name)
        return Reply(session.get_state(), step_id)

    @app.post("/api/remove-class")
    def remove_class(name: Text) -> Reply:
        session.remove_class(name)
        return Reply(session.get_state())


def _add_training_routes(app: FastAPI, session: LabelingSession[Any], stop_server: Callable[[], None]) -> None:
    @app.post("/api/train")
    def start_training() -> Reply:
        session.start_training()
        return Reply(session.get_state())

    @app.post("/api/stop")
    def stop_session() -> Reply:
        stop_server()
        return Reply(session.get_state())

    @app.get("/report")
    def get_report() -> Response:
        if session.run is None or session.run.report is None:
            raise HTTPException(404, "This session has trained no model with a report.")
        return HTMLResponse(session.run.report.read_bytes(), headers={"Content-Security-Policy": REPORT_POLICY})


def _add_file_routes(app: FastAPI, session: LabelingSession[Any]) -> None:
    static_files = {path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}

    @app.get("/images/{image_id}/{size}")
    def get_image(image_id: str, size: Literal["small", "large", "full"]) -> Response:
        """Decoded as for training and encoded again, so every format shows and no file's own bytes are served."""
        if (path := session.find_image_path(image_id)) is None:
            raise HTTPException(404, "The session has no such image.")
        side = MAX_IMAGE_SIDES[size]
        image = open_rgb(path, side)
        image.thumbnail((side, side))
        image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return Response(buffer.getvalue(), headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")

    @app.get("/")
    def get_page() -> Response:
        return get_static_file("index.html")

    @app.get("/static/{name}")
    def get_static_file(name: str) -> Response:
        if (path := static_files.get(name)) is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])


def _create_error_response(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": to_display_text(error)}, 400 if isinstance(error, UsageError) else 409)

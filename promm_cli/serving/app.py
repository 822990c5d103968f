"""The HTTP application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, TextIO

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from promm_cli import __version__
from promm_cli.inference.predictor import Prediction, Predictor
from promm_cli.serving.batcher import Batcher
from promm_cli.serving.middleware import Limits, RequestGuard, find_token_error
from promm_cli.serving.observability import RequestRecorder, ServerMetrics
from promm_cli.serving.uploads import REQUEST_BODY_SCHEMA, read_uploads
from promm_cli.utils.errors import PrommError


class PredictQuery(BaseModel, extra="forbid"):
    top_k: int = Field(1, ge=1, description="The number of classes to report for each image.")
    min_confidence: float | None = Field(
        None, ge=0, le=1, description="An image below this confidence gets no label. Default: see /health."
    )


@dataclass
class PredictResponse:
    predictions: list[Prediction]


@dataclass
class HealthResponse:
    status: str
    backend: str
    model: str
    weights_sha256: str
    created: str
    min_confidence: float


def create_app(
    predictor: Predictor,
    limits: Limits,
    token: str | None = None,
    min_confidence: float | None = None,
    log_file: TextIO | None = None,
) -> FastAPI:
    batcher, metrics = Batcher(predictor, limits), ServerMetrics(predictor.classes)
    default_threshold = predictor.resolve_min_confidence(min_confidence)
    # This only declares the scheme, for the Authorize button of /docs. `find_token_error` checks the token.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []

    @asynccontextmanager
    async def run_batcher(app: FastAPI) -> AsyncIterator[None]:
        with batcher:
            yield

    app = FastAPIOffline(title="promm", version=__version__, lifespan=run_batcher, redoc_url=None)
    app.add_middleware(RequestGuard, limits=limits, token=token)
    app.add_middleware(RequestRecorder, metrics=metrics, log_file=log_file)

    @app.exception_handler(RequestValidationError)
    async def report_invalid_query(request: Request, error: RequestValidationError) -> JSONResponse:
        causes = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()[:3])
        return JSONResponse({"detail": f"{causes}. The parameters are {', '.join(PredictQuery.model_fields)}."}, 422)

    @app.exception_handler(MemoryError)
    @app.exception_handler(PrommError)
    async def report_server_error(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error) or "Out of memory."}, 503, {"Retry-After": "1"})

    @app.get("/health")
    async def get_health() -> HealthResponse:
        manifest, backend = predictor.manifest, predictor.backend.description
        return HealthResponse(
            "ok", backend, predictor.name, manifest.weights_sha256, manifest.created, default_threshold
        )

    @app.get("/metrics", dependencies=security)
    async def get_metrics(request: Request) -> Response:
        """Prometheus metrics. They name the classes, so they need the token."""
        if error := find_token_error(request.headers, token):
            raise error
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/predict", dependencies=security, openapi_extra={"requestBody": REQUEST_BODY_SCHEMA})
    async def predict(request: Request, response: Response, query: Annotated[PredictQuery, Query()]) -> PredictResponse:
        """One prediction for each file, in order. An unreadable file has an `error`; if all have, the status is 422."""
        names, images = zip(*await read_uploads(request, limits), strict=True)
        threshold = default_threshold if query.min_confidence is None else query.min_confidence
        outputs = await asyncio.gather(*map(asyncio.wrap_future, batcher.submit(images, threshold)))
        request.state.predictions = predictions = [
            predictor.build_prediction(name, output, query.top_k, threshold)
            for name, output in zip(names, outputs, strict=True)
        ]
        if all(prediction.error for prediction in predictions):
            response.status_code = 422
        return PredictResponse(predictions)

    return app

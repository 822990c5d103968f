"""Prometheus metrics and the request log."""

import json
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from statistics import fmean
from typing import TextIO

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from promm_cli.inference.predictor import Prediction
from promm_cli.utils import progress

WINDOW_SIZE = 1000


class ServerMetrics:
    """Updated only from the event loop."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.registry = registry = CollectorRegistry()
        self._requests = Counter("promm_requests", "POST requests by HTTP status.", ["status"], registry=registry)
        self._latency = Histogram("promm_request_duration_seconds", "Duration of POST requests.", registry=registry)
        self._images = Counter("promm_images", "Images by outcome.", ["outcome"], registry=registry)
        self._classes = Counter("promm_predictions", "Images by most probable class.", ["class"], registry=registry)
        self._novel_images = Counter("promm_novel_images", "Images unlike the target.", registry=registry)
        self._confidences: deque[float] = deque(maxlen=WINDOW_SIZE)
        self._novel_flags: deque[float] = deque(maxlen=WINDOW_SIZE)
        self._add_window_gauge("promm_mean_confidence", "Mean confidence", self._confidences)
        self._add_window_gauge("promm_novel_fraction", "Fraction that is novel", self._novel_flags)
        for name in classes:
            self._classes.labels(name)

    def record_request(self, status: int, seconds: float, predictions: Sequence[Prediction]) -> None:
        self._requests.labels(status).inc()
        self._latency.observe(seconds)
        for prediction in predictions:
            if prediction.confidence is None:
                self._images.labels("unreadable").inc()
                continue
            self._images.labels("low_confidence" if prediction.label is None else "labeled").inc()
            self._classes.labels(prediction.best_guess).inc()
            self._confidences.append(prediction.confidence)
            if prediction.is_novel is not None:
                self._novel_images.inc(prediction.is_novel)
                self._novel_flags.append(prediction.is_novel)

    def _add_window_gauge(self, name: str, description: str, window: deque[float]) -> None:
        gauge = Gauge(name, f"{description} of the last {WINDOW_SIZE} images.", registry=self.registry)
        gauge.set_function(lambda: fmean(window) if window else math.nan)


class RequestRecorder:
    """Records each POST request, including those that `RequestGuard` rejects. No image or header is logged."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, log_file: TextIO | None) -> None:
        self._app = app
        self._metrics = metrics
        self._log_file = log_file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        state, status, start_time = scope.setdefault("state", {}), 500, time.perf_counter()

        async def capture_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, capture_status)
        finally:
            seconds, predictions = time.perf_counter() - start_time, state.get("predictions", [])
            self._metrics.record_request(status, seconds, predictions)
            if self._log_file:
                self._write_log_line(status, seconds, predictions)

    def _write_log_line(self, status: int, seconds: float, predictions: Sequence[Prediction]) -> None:
        record = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "status": status,
            "seconds": round(seconds, 4),
            "predictions": [asdict(prediction) for prediction in predictions],
        }
        try:
            print(json.dumps(record), file=self._log_file, flush=True)
        except OSError as error:
            progress.warn(f"Cannot write the request log: {error.strerror}.")

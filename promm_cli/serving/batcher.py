"""Joining the images of concurrent requests into batches."""

import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from promm_cli.inference.predictor import ModelOutput, Predictor
from promm_cli.serving.middleware import Limits, make_busy_error
from promm_cli.serving.uploads import BoundedDecoder
from promm_cli.utils.errors import ImageError


class _Task(NamedTuple):
    image: bytes
    min_confidence: float
    future: Future[ModelOutput | ImageError]


class Batcher:
    """A batch holds whatever is queued when a worker becomes idle, so a single request is not delayed."""

    def __init__(self, predictor: Predictor, limits: Limits) -> None:
        self._predictor = predictor
        self._decode = BoundedDecoder(predictor.manifest.preprocess, limits.pixels)
        self._max_pending = limits.queue
        self._pending: set[Future[ModelOutput | ImageError]] = set()
        self._queue: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._process_queue, daemon=True)

    def __enter__(self) -> Batcher:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._queue.put(None)
        self._thread.join()

    def submit(self, images: Sequence[bytes], min_confidence: float) -> list[Future[ModelOutput | ImageError]]:
        """Queue all of `images`, or none if they do not fit. Called only from the event loop."""
        if len(self._pending) + len(images) > self._max_pending:
            raise make_busy_error()
        tasks = [_Task(image, min_confidence, Future()) for image in images]
        for task in tasks:
            task.future.set_running_or_notify_cancel()  # a client that disconnects must not cancel it
            task.future.add_done_callback(self._pending.discard)
            self._pending.add(task.future)
            self._queue.put(task)
        return [task.future for task in tasks]

    def _process_queue(self) -> None:
        deque(self._predictor.backend.map_batches(self._process_batch, self._iterate_batches()), maxlen=0)

    def _iterate_batches(self) -> Iterator[list[_Task]]:
        batch = []
        for task in iter(self._queue.get, None):
            batch.append(task)
            if len(batch) == self._predictor.backend.batch_size or self._queue.empty():
                yield batch
                batch = []
        if batch:
            yield batch

    def _process_batch(self, batch: list[_Task]) -> None:
        images, min_confidences, futures = zip(*batch, strict=True)
        try:
            results = self._predictor.classify_batch(images, min_confidences, self._decode)
        except Exception as error:  # each request in the batch fails, and the server continues
            for future in futures:
                future.set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)

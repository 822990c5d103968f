"""Reading a request's multipart uploads, and decoding them in bounded memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from promm_cli.datasets.image_formats import TooLargeError
from promm_cli.datasets.images import Preprocess, find_header_error
from promm_cli.serving.middleware import Limits
from promm_cli.utils.parallel import get_cpu_count

FIELD_NAME = "files"
UPLOAD_HINT = f"Send images as multipart uploads named '{FIELD_NAME}'."
# Written out because the endpoint parses the form itself: FastAPI would apply a limit of 1,000 files, with status 400.
REQUEST_BODY_SCHEMA = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "required": [FIELD_NAME],
                "properties": {FIELD_NAME: {"type": "array", "items": {"type": "string", "format": "binary"}}},
            }
        }
    },
}


async def read_uploads(request: Request, limits: Limits) -> list[tuple[str, bytes]]:
    """The name and content of each uploaded file."""
    try:
        async with request.form(max_files=limits.queue) as form:
            fields = form.getlist(FIELD_NAME)
            uploads = [(file.filename or "", await file.read()) for file in fields if isinstance(file, UploadFile)]
    except HTTPException as error:
        if error.detail.startswith("Too many files"):
            raise HTTPException(413, f"A request may contain at most {limits.queue} files.") from None
        raise
    except ValueError as error:  # the parser's own errors
        raise HTTPException(400, f"The multipart body is invalid: {error}") from None
    if not uploads or len(uploads) < len(fields):
        raise HTTPException(422, UPLOAD_HINT)
    for name, content in uploads:
        if isinstance(header_error := find_header_error(content, limits.pixels), TooLargeError):
            raise HTTPException(413, f"{name}: {header_error}.")
    return uploads


class BoundedDecoder:
    """Decodes at most twice `max_pixels` at once: each worker's share of it, and one larger image."""

    def __init__(self, preprocess: Preprocess, max_pixels: int) -> None:
        self._preprocess = preprocess
        self._pixels_per_worker = max_pixels // get_cpu_count()
        # A thread instead of a lock, since an allocator may keep freed memory for each thread that decoded.
        self._large_image_thread = ThreadPoolExecutor(1)

    def __call__(self, content: bytes) -> np.ndarray:
        if isinstance(find_header_error(content, self._pixels_per_worker), TooLargeError):
            return self._large_image_thread.submit(self._preprocess, content).result()
        return self._preprocess(content)

"""Images as data URIs, so that a page is a single file."""

import base64
import io
from pathlib import Path

from PIL import ImageOps

from promm_cli.datasets.images import open_rgb
from promm_cli.utils.errors import ImageError


def encode_thumbnail(path: Path, side: int = 112) -> str:
    try:
        image = ImageOps.pad(open_rgb(path, side), (side, side), color="white")
    except ImageError:
        return ""
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return encode_data_uri("jpeg", buffer)


def encode_data_uri(image_format: str, buffer: io.BytesIO) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"

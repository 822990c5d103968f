"""The inputs of a prediction: paths, and images that are already in memory."""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from promm_cli.datasets.images import ImageSource, read_unloaded_content
from promm_cli.datasets.sources import expand_inputs
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath

type ImageInput = StrPath | bytes | bytearray | memoryview | Image.Image | np.ndarray | IO[bytes]
type ImageInputs = ImageInput | Iterable[ImageInput]


class NamedImage(NamedTuple):
    name: str
    source: ImageSource


def iterate_images(inputs: ImageInputs) -> Iterator[NamedImage]:
    """Each image in memory is copied as it is reached, since the caller may then reuse its buffer or close its file."""
    empty_paths, has_images = [], False
    for index, item in enumerate([inputs] if _is_single_input(inputs) else inputs):  # type: ignore[arg-type]
        if isinstance(item, str | os.PathLike):
            for path in expand_inputs([item]):
                has_images = True
                yield NamedImage(str(path), path)
            if not has_images:
                empty_paths.append(item)
        else:
            has_images = True
            yield NamedImage(_get_name(item, index), _copy_source(item, index))
    if empty_paths and not has_images:
        raise PrommError(f"There are no images in {format_name_list(empty_paths)}.")


def _is_single_input(inputs: Any) -> bool:
    if isinstance(inputs, np.ndarray):
        return inputs.ndim != 4 and inputs.dtype.kind not in "OU"
    is_encoded = isinstance(inputs, bytes | bytearray | memoryview) or hasattr(inputs, "read")
    # Tensors and other array types are iterable, but their rows are not images.
    is_foreign_array = hasattr(inputs, "__dlpack__")
    return is_encoded or is_foreign_array or isinstance(inputs, str) or not isinstance(inputs, Iterable)


def _get_name(item: object, index: int) -> str:
    name = getattr(item, "filename", None) or getattr(item, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else f"<input {index}>"


def _copy_source(item: Any, index: int) -> ImageSource:
    if isinstance(item, Image.Image):
        return _copy_image(item, index)
    if isinstance(item, np.ndarray):
        return _convert_array(item, index)
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if hasattr(item, "read"):
        return _read_file(item, index)
    raise UsageError(
        f"Input {index} has type {type(item).__name__}. Expected a path, bytes, a binary file, "
        "a PIL image or a NumPy array."
    )


def _copy_image(image: Image.Image, index: int) -> ImageSource:
    try:
        return read_unloaded_content(image) or image.copy()
    except (AssertionError, AttributeError, OSError, ValueError) as error:
        raise UsageError(f"Input {index} is a PIL image that cannot be loaded. Check that its file is open.") from error


def _read_file(file: Any, index: int) -> bytes:
    """From the start, as Pillow reads it, so a buffer that was just written needs no `seek(0)`."""
    if getattr(file, "closed", False) or not isinstance(file.read(0), bytes):
        raise UsageError(f"Input {index} must be an open file in binary mode ('rb').")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return bytes(file.read())


def _convert_array(array: np.ndarray, index: int) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    is_color = pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype == np.uint8
    is_gray = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
    if not (is_color or is_gray) or not pixels.size:
        raise UsageError(
            f"Input {index} is an array of {array.dtype} with shape {array.shape}. Expected uint8 with shape "
            "(height, width, 3) in RGB order or (height, width, 4), or uint8 or uint16 with shape (height, width)."
        )
    return Image.fromarray(pixels.copy())  # Pillow shares the memory of some layouts

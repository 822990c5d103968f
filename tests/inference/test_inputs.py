import io
from itertools import islice, repeat

import numpy as np
import pytest
from PIL import Image

import promm_cli
from promm_cli import PrommError


@pytest.fixture(scope="module")
def predictor(onnx_file):
    return promm_cli.load(onnx_file)


def get_scores(predictions):
    return [(prediction.confidence, prediction.novelty, prediction.error) for prediction in predictions]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_images_in_memory_match_files_singly_and_mixed(mode, predictor, target, tmp_path):
    path = tmp_path / "image.png"
    image = Image.open(target / "sky/sky00.png").convert(mode)
    if mode == "RGBA":
        image.putalpha(200)
    image.save(path)
    image.save(buffer := io.BytesIO(), "PNG")
    expected = get_scores(predictor.predict(path))
    with path.open("rb") as file, Image.open(path) as unloaded:
        inputs = [
            image,
            unloaded,
            np.asarray(image),
            path.read_bytes(),
            bytearray(path.read_bytes()),
            buffer,
            file,
            path,
        ]
        assert [get_scores(predictor.predict(item)) for item in inputs] == [expected] * len(inputs)
        predictions = predictor.predict(inputs)
    assert [row.confidence for row in predictions] == pytest.approx([expected[0][0]] * len(inputs), abs=1e-5)
    assert [row.path for row in predictions[:3]] == ["<input 0>", str(path), "<input 2>"]


def test_large_rotated_jpeg_opened_with_pillow_matches_its_file(predictor, target):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(target / "leaf/leaf00.png").resize((600, 400)).save("photo.jpg", exif=exif)
    with Image.open("photo.jpg") as image:
        assert get_scores(predictor.predict(image)) == get_scores(predictor.predict("photo.jpg"))
        assert image.size == (600, 400)


def test_frames_from_one_reused_buffer_or_one_batch_array_keep_their_content(predictor, target):
    frames = np.stack([Image.open(target / name / f"{name}00.png").convert("RGBA") for name in predictor.classes])

    def capture_frames():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for inputs in (capture_frames(), frames):
        assert [prediction.label for prediction in predictor.stream(inputs)] == predictor.classes


def test_stream_consumes_an_endless_iterator_lazily(predictor, target):
    predictions = islice(predictor.stream(repeat(target / "sky/sky00.png")), 3)
    assert [prediction.label for prediction in predictions] == ["sky"] * 3


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (np.zeros((32, 32, 3), np.float32), r"float32 with shape \(32, 32, 3\)"),
        (np.zeros((3, 32, 32), np.uint8), r"uint8 with shape \(3, 32, 32\)"),
        (np.zeros((0, 32, 3), np.uint8), r"shape \(0, 32, 3\)"),
        (np.zeros(100, np.uint8), r"shape \(100,\)"),
        (io.StringIO("text"), "binary mode"),
        (None, "NoneType"),
        ([7], "Input 0 has type int"),
    ],
)
def test_invalid_input_is_described(item, message, predictor):
    with pytest.raises(PrommError, match=message):
        predictor.predict(item)


def test_undecodable_bytes_get_an_error_row(predictor):
    assert [bool(prediction.error) for prediction in predictor.predict([b"text", b""])] == [True, True]

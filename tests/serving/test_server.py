import io
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import promm_cli
from promm_cli.serving.app import create_app
from promm_cli.serving.middleware import Limits
from promm_cli.serving.uploads import BoundedDecoder


@pytest.fixture
def predictor(onnx_file):
    return promm_cli.load(onnx_file)


def make_uploads(*paths):
    return [("files", (path.name, path.read_bytes())) for path in paths]


def test_concurrent_requests_get_their_own_predictions(predictor, target):
    paths = sorted(target.glob("*/*"))
    with TestClient(create_app(predictor, Limits())) as client, ThreadPoolExecutor(16) as pool:
        predictions = list(
            pool.map(lambda path: client.post("/predict", files=make_uploads(path)).json()["predictions"][0], paths)
        )
    assert [prediction["path"] for prediction in predictions] == [path.name for path in paths]
    expected = [row.confidence for row in predictor.predict(paths)]
    assert [prediction["confidence"] for prediction in predictions] == pytest.approx(expected, abs=1e-5)


def test_invalid_and_oversized_requests_get_their_status(predictor, target):
    valid, invalid = make_uploads(target / "sky/sky00.png"), [("files", ("x.jpg", b"no"))]
    Image.new("1", (200, 200)).save(large_image := io.BytesIO(), "PNG")
    with TestClient(create_app(predictor, Limits(body_bytes=30_000, pixels=10_000, queue=3))) as client:
        chunked = {
            "content": iter([b"--b\r\nContent-Disposition: form-data; name=files; filename=a\r\n\r\n", bytes(40_000)])
        }
        requests = [
            (413, {"files": [("files", ("big.png", bytes(40_000)))]}),
            (413, {**chunked, "headers": {"content-type": "multipart/form-data; boundary=b"}}),
            (413, {"files": [("files", ("wide.png", large_image.getvalue()))]}),
            (413, {"files": valid * 4}),
            (422, {"files": valid, "params": {"min_confidance": 0.9}}),
            (422, {"files": invalid}),
            (422, {"data": {"files": "http://127.0.0.1:1/a.png"}}),
            (422, {}),
            (200, {"files": valid + invalid}),
        ]
        responses = [client.post("/predict", **request) for _, request in requests]
    assert [response.status_code for response in responses] == [status for status, _ in requests]
    assert [row["label"] for row in responses[-1].json()["predictions"]] == ["sky", None]


def test_full_queue_returns_503_without_waiting(predictor, target, monkeypatch):
    started, release, classify = threading.Event(), threading.Event(), predictor.classify_batch
    monkeypatch.setattr(
        predictor, "classify_batch", lambda *args: (started.set(), release.wait(30), classify(*args))[-1]
    )
    files = make_uploads(target / "sky/sky00.png")
    with TestClient(create_app(predictor, Limits(queue=1))) as client, ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/predict", files=files)
        started.wait(30)
        assert client.post("/predict", files=files).status_code == 503
        assert client.get("/health").status_code == 200
        release.set()
        assert first.result().status_code == client.post("/predict", files=files).status_code == 200


def test_predict_requires_the_token(predictor, target):
    with TestClient(create_app(predictor, Limits(), "secret")) as client:
        headers = ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer secret"})
        statuses = [
            client.post("/predict", files=make_uploads(target / "sky/sky00.png"), headers=header).status_code
            for header in headers
        ]
        assert [*statuses, client.get("/health").status_code] == [401, 401, 200, 200]


def test_sigterm_finishes_request_in_flight(onnx_file, target):
    command = [sys.executable, "-m", "promm_cli", "serve", "--model", onnx_file, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(
                next(match[1] for line in server.stderr if (match := re.search(r"http://127.0.0.1:(\d+)", line)))
            )
            request = httpx.Request("POST", "http://127.0.0.1/predict", files=make_uploads(target / "sky/sky00.png"))
            head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
            with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
                connection.sendall(f"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\n{head}\r\n".encode())
                assert b"100 Continue" in connection.recv(999)
                server.send_signal(signal.SIGTERM)
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(1)
                connection.sendall(request.read())
                assert b'"label":"sky"' in connection.makefile("rb").read()
            assert server.wait(30) == 0
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("host", "token", "flags", "expected_status"),
    [
        ("0.0.0.0", None, [], 2),
        ("0.0.0.0", "", [], 2),
        ("::", " ", [], 2),
        ("", None, [], 2),
        ("0.0.0.0", "secret", [], 0),
        ("0.0.0.0", None, ["--no-auth"], 0),
        ("localhost", None, [], 0),
        ("::1", None, [], 0),
    ],
)
def test_non_loopback_host_requires_token_or_no_auth(host, token, flags, expected_status, cli, onnx_file, monkeypatch):
    addresses = []
    monkeypatch.setattr("promm_cli.api.serve.run_server", lambda app, address: addresses.append(address))
    if token is not None:
        monkeypatch.setenv("PROMM_TOKEN", token)
    result = cli("serve", "--model", onnx_file, "--host", host, *flags)
    assert (result.status, len(addresses)) == (expected_status, expected_status == 0)
    assert ("--no-auth" in result.err) == (expected_status != 0)


def test_more_than_1000_files_get_413_unless_the_queue_allows_them(predictor):
    files = [("files", ("empty.png", b""))] * 1001
    for queue, expected_status in ((256, 413), (1001, 422)):
        with TestClient(create_app(predictor, Limits(queue=queue))) as client:
            assert client.post("/predict", files=files).status_code == expected_status


def test_health_names_the_model(predictor):
    with TestClient(create_app(predictor, Limits())) as client:
        health = client.get("/health").json()
    assert (health["model"], health["weights_sha256"]) == ("model.onnx", predictor.manifest.weights_sha256)


def test_metrics_and_request_log_record_predictions_and_rejections(predictor, target):
    Image.new("RGB", (40, 40)).save("black.png")
    files = make_uploads(
        target / "sky/sky00.png", target / "sky/sky01.png", target / "leaf/leaf00.png", Path("black.png")
    )
    log, headers = io.StringIO(), {"Authorization": "Bearer secret"}
    with TestClient(create_app(predictor, Limits(), "secret", log_file=log)) as client:
        predictions = client.post("/predict", files=files, headers=headers).json()["predictions"]
        assert client.post("/predict", files=files).status_code == client.get("/metrics").status_code == 401
        families = text_string_to_metric_families(client.get("/metrics", headers=headers).text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["promm_requests_total", "200"] == values["promm_requests_total", "401"] == 1
    assert values["promm_request_duration_seconds_count",] == 2
    assert values["promm_predictions_total", "sky"] == sum(row["best_guess"] == "sky" for row in predictions)
    assert values["promm_mean_confidence",] == pytest.approx(sum(row["confidence"] for row in predictions) / 4)
    assert values["promm_novel_fraction",] == 0.25 and predictions[-1]["is_novel"]
    records = [json.loads(line) for line in log.getvalue().splitlines()]
    assert [(record["status"], record["predictions"]) for record in records] == [(200, predictions), (401, [])]
    assert "secret" not in log.getvalue()


def test_docs_load_only_local_files_and_can_send_the_token(predictor):
    with TestClient(create_app(predictor, Limits(), "secret")) as client:
        urls = re.findall(r'(?:src|href)="([^"]*)"', client.get("/docs").text)
        assert urls and all(url.startswith("/") and client.get(url).status_code == 200 for url in urls)
        schema = client.get("/openapi.json").json()
    assert schema["paths"]["/predict"]["post"]["security"] == [{"HTTPBearer": []}]


def test_out_of_memory_is_a_server_error(predictor, target, monkeypatch):
    def fail_allocation(image):
        raise MemoryError

    monkeypatch.setattr("promm_cli.datasets.images.convert_to_rgb", fail_allocation)
    with TestClient(create_app(predictor, Limits())) as client:
        response = client.post("/predict", files=make_uploads(target / "sky/sky00.png"))
    assert response.status_code == 503 and "Out of memory" in response.text


def test_only_large_images_are_decoded_one_at_a_time(monkeypatch):
    monkeypatch.setattr("promm_cli.serving.uploads.get_cpu_count", lambda: 4)
    decode = BoundedDecoder(lambda content: threading.get_ident(), max_pixels=100**2)
    Image.new("1", (50, 50)).save(small_image := io.BytesIO(), "PNG")
    Image.new("1", (51, 50)).save(large_image := io.BytesIO(), "PNG")
    assert decode(small_image.getvalue()) == threading.get_ident()
    with ThreadPoolExecutor(4) as pool:
        thread_ids = set(pool.map(decode, [large_image.getvalue()] * 32))
    assert thread_ids == {decode(large_image.getvalue())} != {threading.get_ident()}

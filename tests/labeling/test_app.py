import io
import socket
from pathlib import Path

import pytest
from PIL import Image
from support.labeling import get_true_label, wait_until, write_rows

import promm_cli
from promm_cli import PrommError


def get_state(client):
    return client.get("/api/state").json()["state"]


def answer_questions(client, count):
    for _ in range(count):
        image = get_state(client)["questions"][0]["image"]
        client.post("/api/answer", json={"image_id": image["id"], "label": get_true_label(image["name"])})


def test_foreign_host_and_origin_are_refused(start_label_server):
    client = start_label_server(classes="berry,leaf").client
    body = {"image_id": get_state(client)["questions"][0]["image"]["id"], "label": "leaf"}
    for headers in (
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert client.get("/api/state", headers=headers).status_code == 403
        assert client.post("/api/answer", json=body, headers=headers).status_code == 403
    assert not Path("labels.csv").exists()
    tunnel_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.post("/api/answer", json=body, headers=tunnel_headers).status_code == 200


def test_only_listed_images_and_page_files_are_served(start_label_server, source):
    client = start_label_server(src=source).client
    state = get_state(client)
    for image_id in (state["questions"][0]["image"]["id"], state["classes"][0]["example_ids"][0]):
        response = client.get(f"/images/{image_id}/small")
        assert Image.open(io.BytesIO(response.content)).size == (40, 40)
        assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    for path in (f"/images/{'0' * 32}/small", "/images/labels.csv/full", "/static/..%2Fapp.py", "/docs", "/report"):
        assert client.get(path).status_code == 404
    assert "default-src 'self'" in client.get("/").headers["Content-Security-Policy"]
    assert client.post("/api/answer", json={"image_id": "0", "label": "sky"}).status_code == 400


def test_last_step_adapts_model_and_is_returned(start_label_server, run):
    server = start_label_server(model=run.model)
    answer_questions(server.client, 8)
    server.client.post("/api/train")
    wait_until(lambda: get_state(server.client)["training"]["state"] in ("done", "failed"))
    assert "<h1>" in server.client.get("/report").text
    server.client.post("/api/stop")
    result = server.future.result()
    assert (result.label_count, result.run.counts.labeled, result.run.counts.source) == (8, 8, 0)


def test_invalid_arguments_fail_before_serving(cli, source, target, run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = cli("label", "--tgt", target, "--port", listener.getsockname()[1])
    assert result.status == 1 and "--port" in result.err
    for options, message in (
        ({"src": source, "model": run.model}, "not both"),
        ({"out": "labels.xlsx"}, r"\.csv"),
        ({"classes": "cat,skip"}, "means no label"),
    ):
        with pytest.raises(PrommError, match=message):
            promm_cli.label(target, port=0, **options)
    assert not list(Path().iterdir())
    write_rows("labels.csv", [{"path": path} for path in target.glob("*/*")])
    with pytest.raises(PrommError, match="also an input"):
        promm_cli.label("labels.csv", port=0)

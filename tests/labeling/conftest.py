from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from types import SimpleNamespace

import httpx
import pytest
from support.labeling import TIMEOUT_SECONDS, write_recipe

import promm_cli


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    return write_recipe(tmp_path_factory.mktemp("recipe") / "tiny.toml")


@pytest.fixture
def start_label_server(target, recipe, monkeypatch):
    """Runs `promm_cli.label` in a thread. The result has its `url`, an HTTP `client` and the call's `future`."""
    urls, servers = Queue(), []
    monkeypatch.setattr("webbrowser.open", urls.put)

    def start_server(tgt=target, **options):
        options = {"recipe": None if "model" in options else recipe} | options
        future = executor.submit(promm_cli.label, tgt, port=0, device="cpu", **options)
        future.add_done_callback(lambda future: urls.put(None))
        url = urls.get(timeout=TIMEOUT_SECONDS) or future.result()
        client = httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS)
        servers.append(SimpleNamespace(url=url, client=client, future=future))
        return servers[-1]

    with ThreadPoolExecutor() as executor:
        yield start_server
        for server in servers:
            if not server.future.done():
                server.client.post("/api/stop")
            server.client.close()
            server.future.result()

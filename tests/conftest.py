import os
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from support.data import make_fit_options, write_domain

import promm_cli
from promm_cli.cli.app import main

# The Hub client reads these on import, and its sockets overflow on a very large inherited value.
os.environ.update(HF_HUB_ETAG_TIMEOUT="300", HF_HUB_DOWNLOAD_TIMEOUT="300")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROMM_CACHE", str(tmp_path_factory.mktemp("cache")))
        # No test may reach a benchmark's real host. Nothing listens on this port.
        patch.setenv("PROMM_MIRROR", "http://127.0.0.1:1")
        patch.delenv("PROMM_MODEL", raising=False)
        patch.delenv("PROMM_TOKEN", raising=False)
        yield


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "shop", 12, seed=0)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "street", 24, seed=1, fade=0.3)


@pytest.fixture(scope="session")
def run(source, target, tmp_path_factory, isolated_cache):
    """A finished `fast` run, which no test may change."""
    return promm_cli.fit(
        source, target, shots=3, **make_fit_options(out=tmp_path_factory.mktemp("run"), settings={"report": True})
    )


@pytest.fixture(scope="session")
def onnx_file(run, tmp_path_factory):
    return promm_cli.export(run.model, out=tmp_path_factory.mktemp("export") / "model.onnx").path


@pytest.fixture
def cli(capsys, monkeypatch):
    """Returns a function that runs the CLI in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["promm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code or 0, out=out, err=err)

    return run_command


@pytest.fixture
def cli_subprocess():
    """Returns a function that runs the CLI in a subprocess."""

    def run_command(*arguments, python=()):
        command = [sys.executable, *python, "-m", "promm_cli", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=180, stdin=subprocess.DEVNULL)
        assert "Traceback" not in result.stderr, result.stderr
        return SimpleNamespace(status=result.returncode, out=result.stdout, err=result.stderr)

    return run_command


@pytest.fixture
def start_http_server():
    """Returns a function that starts a loopback HTTP server, which is shut down after the test."""
    servers = []

    def start_server(handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return server

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()

"""A load test of `promm serve`: 32 loopback clients send each image once, in a request of its own."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx

CLIENT_COUNT = 32


@contextmanager
def start_server(*arguments):
    """Yield the URL and the process id of `promm serve` or `promm label`."""
    command = [sys.executable, "-m", "promm_cli", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(match[0] for line in server.stderr if (match := re.search(r"http://[\d.:]+", line))), server.pid
        finally:
            server.terminate()


def measure_server(model, expected):
    """Return the elapsed seconds and the server's RSS in MB after each quarter of the images.

    `expected` maps each image path to its confidence.
    """
    with start_server("serve", "--model", model) as (url, pid):
        # The clients share the server's cores, so they encode their requests in advance and use the cheapest library.
        requests = {path: httpx.Request("POST", url, files={"files": path.read_bytes()}) for path in expected}
        uploads = [(path, request.read(), dict(request.headers)) for path, request in requests.items()]
        numbered_uploads, rss_mb = enumerate(uploads, 1), []

        def run_client(_):
            with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
                for request_count, (path, body, headers) in numbered_uploads:
                    connection.request("POST", "/predict", body, headers)
                    (prediction,) = json.load(connection.getresponse())["predictions"]
                    assert abs(prediction["confidence"] - expected[path]) < 1e-4
                    if request_count % (len(expected) // 4) == 0:
                        rss_mb.append(_read_rss_mb(pid))

        start_time = time.perf_counter()
        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            list(executor.map(run_client, range(CLIENT_COUNT)))
        return time.perf_counter() - start_time, rss_mb


def _read_rss_mb(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1000

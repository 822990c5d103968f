import os
import queue
import threading
from itertools import count, islice

import pytest

from promm_cli.cli.process_settings import limit_threads_to_cpu_quota
from promm_cli.utils.parallel import map_in_threads


def test_map_is_lazy_ordered_and_bounded():
    items = count()
    results = map_in_threads(lambda item: item * 2, items, 2, buffer_size=3)
    assert next(items) == 0
    assert list(islice(results, 4)) == [2, 4, 6, 8]
    results.close()
    assert next(items) <= 1 + 4 + 3


def test_item_is_processed_while_input_blocks():
    requests, responses = queue.SimpleQueue(), queue.SimpleQueue()
    thread = threading.Thread(target=list, args=[map_in_threads(responses.put, iter(requests.get, None), 2)])
    thread.start()
    try:
        for request in range(10):
            requests.put(request)
            assert responses.get(timeout=60) == request
    finally:
        requests.put(None)
        thread.join()


@pytest.mark.parametrize(("quota", "inherited", "expected"), [(2, None, "2"), (2, "5", "5"), (64, None, None)])
def test_cli_limits_threads_to_cpu_quota(quota, inherited, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": inherited} if inherited else {})
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("loky.cpu_count", lambda: quota)
    limit_threads_to_cpu_quota()
    assert os.environ.get("OMP_NUM_THREADS") == expected

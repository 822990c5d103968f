import numpy as np
import pytest
from support.data import write_domain

import promm_cli
from promm_cli.features.frozen_encoder import FrozenEncoder
from promm_cli.utils.cache import Cache


@pytest.fixture
def encoded_counts(monkeypatch):
    """The size of each batch that the backbone encodes."""
    counts, encode = [], FrozenEncoder.__call__
    monkeypatch.setattr(FrozenEncoder, "__call__", lambda *args: (counts.append(len(args[1])), encode(*args))[-1])
    return counts


def test_prediction_encodes_only_images_that_fit_has_not_seen(run, target, encoded_counts):
    images = [*sorted(target.rglob("*.png"))[::9], *sorted(write_domain("new", 1, seed=7).rglob("*.png"))]
    cache_bytes = Cache().get_usage().path.read_bytes()
    actual = promm_cli.load(run.model, device="cpu").predict(images)
    cached_count = sum(encoded_counts)
    expected = promm_cli.load(run.model, device="cpu", cached=False).predict(images)

    assert sum(encoded_counts) - 2 * cached_count == len(images) - 3
    assert [row.label for row in actual] == [row.label for row in expected]
    assert np.allclose([row.confidence for row in actual], [row.confidence for row in expected], atol=1e-5)
    assert Cache().get_usage().path.read_bytes() == cache_bytes

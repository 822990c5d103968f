import numpy as np
import pytest

from promm_cli.training.sampler import CyclicSampler


@pytest.mark.parametrize(("rows", "size"), [(10, 4), (3, 8), (1, 2)])
def test_batches_cycle_through_every_row_equally(rows, size):
    sampler = CyclicSampler(np.arange(rows), size, (0,))
    assert np.bincount(np.concatenate([sampler.get_rows(turn) for turn in range(rows)])).tolist() == [size] * rows

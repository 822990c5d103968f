import numpy as np
import pytest

from promm_cli.reporting import charts


@pytest.mark.parametrize("values", [[0.5], [0.0, 0.0], [1e-7, 3e-7], [14.2, 0.3, -2.0]])
def test_curve_points_match_axis_ticks(values):
    _, axis = charts.build_curve_axes(range(len(values)), values)
    positions, labels = zip(*axis.ticks, strict=True)
    assert np.interp(axis.positions, positions, [float(label) for label in labels]) == pytest.approx(values)


def test_coverage_axis_ends_at_100_percent():
    for axis in charts.build_coverage_axes(np.ones(40)):
        assert axis.ticks[-1][1] == "100%"

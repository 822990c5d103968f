"""Reducing the source to the resolution of a much smaller target, which removes that part of the domain shift."""

import math
from collections.abc import Sequence
from heapq import nsmallest
from statistics import median

from promm_cli.datasets.images import open_rgb
from promm_cli.datasets.samples import Sample
from promm_cli.utils.errors import ImageError
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

MEASURED_IMAGE_COUNT = 15
MIN_RESOLUTION_RATIO = 2
# Similar targets get the same view, and so share the source's cached features.
SIDE_STEP = 8


def select_source_view(source: Sequence[Sample], target: Sequence[Sample], input_side: int) -> str:
    """The name of a fixed view. The encoder sees no detail beyond `input_side` pixels."""
    if not source or MIN_RESOLUTION_RATIO * (side := _measure_median_side(target, input_side)) > input_side:
        return "plain"
    if MIN_RESOLUTION_RATIO * side > _measure_median_side(source, input_side):
        return "plain"
    return f"reduced{SIDE_STEP * math.ceil(side / SIDE_STEP)}"


def _measure_median_side(samples: Sequence[Sample], input_side: int) -> float:
    """The sample is chosen by digest, so it does not depend on which images have a label."""

    def measure_side(sample: Sample) -> float:
        try:
            return math.sqrt(math.prod(open_rgb(sample.path, input_side).size))
        except ImageError:  # The image store reports a file that changed, if it needs that file.
            return input_side

    selected = nsmallest(MEASURED_IMAGE_COUNT, samples, key=lambda sample: sample.digest)
    return median(map_in_threads(measure_side, selected, get_cpu_count()))

"""The manifest's record of the target's distribution, which novelty scores and `drift` rest on. It is aggregate."""

from typing import Self

import numpy as np
from pydantic import Field, PositiveInt

from promm_cli.utils.records import Record

NOVELTY_THRESHOLD = 1.0
MIN_REFERENCE_IMAGE_COUNT = 20
DRIFT_COMPONENT_COUNT = 8
PIXEL_STATISTICS = ("brightness", "contrast", "sharpness")
STATISTIC_NAMES = ("residual", *PIXEL_STATISTICS, *(f"component_{index}" for index in range(DRIFT_COMPONENT_COUNT)))
QUANTILE_COUNT = 24


class Distribution(Record):
    count: PositiveInt
    quantiles: list[float] = Field(min_length=1)
    """At evenly spaced levels, without the minimum and the maximum."""

    @classmethod
    def summarize(cls, values: np.ndarray) -> Self:
        quantiles = np.quantile(values, np.linspace(0, 1, QUANTILE_COUNT + 2)[1:-1])
        return cls(count=len(values), quantiles=[float(f"{value:.5g}") for value in quantiles])


class Monitoring(Record):
    image_count: PositiveInt
    """Near duplicates count once."""
    component_count: int = Field(ge=DRIFT_COMPONENT_COUNT)
    novel_fraction: float = Field(ge=0, le=1)
    class_prior: list[float]
    """The fraction of the target that the model assigns to each class."""
    distributions: dict[str, Distribution]
    """By `STATISTIC_NAMES`."""

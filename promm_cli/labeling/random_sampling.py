"""Uniform draws from the target, for an unbiased accuracy estimate."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from promm_cli.datasets.samples import Sample
from promm_cli.labeling.answers import Answer, Answers


class RandomSampler:
    """Walks one fixed permutation of the target, so the random rows of all rounds form one uniform sample."""

    def __init__(self, images: Sequence[Sample], rows: Iterable[int], seed: int) -> None:
        def compute_sort_key(row: int) -> bytes:
            return hashlib.sha256(f"random/{seed}/{images[row].digest}".encode()).digest()

        self._permutation = sorted(rows, key=compute_sort_key)

    def draw_rows(self, answers: Answers, count: int) -> dict[int, Answer]:
        """Draw until `count` rows are new. Returns every drawn row's answer, marked as random, in order.

        A draw may be a row that is already in `answers`. Leaving it out would remove the typical and the hard
        images from the sample, so it joins the sample with the label that it has.
        """
        drawn: dict[int, Answer] = {}
        new_count = 0
        for row in self._permutation:
            if new_count == count:
                break
            answer = answers.get(row, Answer())
            if answer.sampling != "random":
                drawn[row] = replace(answer, sampling="random")
                new_count += row not in answers
        return drawn

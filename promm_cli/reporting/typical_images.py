"""Selecting the images that represent each predicted class in a report."""

import numpy as np

MAX_IMAGE_COUNT = 180
MAX_IMAGES_PER_CLASS = 6


def select_typical_rows(probabilities: np.ndarray) -> dict[int, list[int]]:
    """The rows at evenly spaced confidence ranks of each predicted class, the most confident first.

    The most confident images alone would hide a class that has absorbed another. With more classes than
    `MAX_IMAGE_COUNT`, only the most frequent are included.
    """
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    classes, counts = np.unique(predicted, return_counts=True)
    classes = np.sort(classes[np.argsort(-counts, kind="stable")[:MAX_IMAGE_COUNT]])
    rows_by_class = {}
    for class_index in classes:
        rows = np.flatnonzero(predicted == class_index)
        count = min(len(rows), MAX_IMAGES_PER_CLASS, MAX_IMAGE_COUNT // len(classes))
        ranks = ((np.arange(count) + 0.5) * len(rows) / count).astype(int)
        rows_by_class[int(class_index)] = rows[np.argsort(-confidence[rows], kind="stable")[ranks]].tolist()
    return rows_by_class

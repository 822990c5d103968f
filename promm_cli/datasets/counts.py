"""The number of images in each role."""

from promm_cli.utils.records import Record


class Counts(Record):
    source: int
    labeled: int
    unlabeled: int
    skipped: int

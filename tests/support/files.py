"""Placeholder image files, for tests that read paths and labels only."""

from pathlib import Path

from promm_cli.datasets.sources import read_data


def touch_files(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def read_labels_by_name(data, **options):
    return {sample.path.name: sample.label for sample in read_data(data, **options)}

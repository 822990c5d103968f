"""A recipe that downloads nothing, and label files as a spreadsheet reads and saves them."""

import csv
import time
from pathlib import Path

TIMEOUT_SECONDS = 120


def write_recipe(file):
    file.write_text('extends = "fast"\nbackbone = "test_resnet"\npretrained = false\nimage_size = 32\nsteps = 20\n')
    return file


def read_rows(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_rows(file, rows):
    with Path(file).open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def wait_until(get_result):
    """Return the first true result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := get_result()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def get_true_label(path):
    """The name of a generated image is its class and a number."""
    return Path(path).stem.rstrip("0123456789")

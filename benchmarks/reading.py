"""CPU time and memory of reading large label files, and of refusing archives over the limits. Needs no data."""

import gzip
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

from common import get_cpu_name, measure_python

from promm_cli.datasets.archives import MAX_ENTRY_COUNT

ROW_COUNTS = (100_000, 1_000_000)
IMAGES_PER_DIRECTORY = 1000
ARCHIVE_MEMORY_LIMIT = 10**9
READ_SCRIPT = """
import resource, sys, time
from promm_cli import PrommError
from promm_cli.datasets.sources import read_data
if sys.argv[2:]:
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]), int(sys.argv[2])))
start_time = time.process_time()
try:
    result = f"{len(read_data(sys.argv[1])):,} images"
except PrommError as error:
    result = str(error).removeprefix(sys.argv[1]).strip()
print(time.process_time() - start_time, result)
"""


def write_label_file(directory, row_count):
    """Every path is distinct. Links to one directory stand in for a million files."""
    images = directory / "images"
    images.mkdir(exist_ok=True)
    for index in range(IMAGES_PER_DIRECTORY):
        (images / f"{index}.jpg").touch()
    for index in range(row_count // IMAGES_PER_DIRECTORY):
        (directory / f"{row_count}-{index}").symlink_to(images)
    rows = (divmod(index, IMAGES_PER_DIRECTORY) for index in range(row_count))
    file = directory / f"{row_count}-rows.csv"
    file.write_text("path,label\n" + "".join(f"{row_count}-{a}/{b}.jpg,class{b % 100}\n" for a, b in rows))
    return file


def write_archives(directory):
    with zipfile.ZipFile(directory / "large.zip", "w") as archive:
        archive.writestr("a.jpg", b"")
        archive.filelist[0].file_size = 10**12
    with zipfile.ZipFile(directory / "many.zip", "w") as archive:
        archive.writestr("a.jpg", b"")
        archive.filelist *= MAX_ENTRY_COUNT + 1
    header = tarfile.TarInfo("a.jpg")
    (directory / "many.tar.gz").write_bytes(gzip.compress(header.tobuf() * 1000) * (MAX_ENTRY_COUNT // 1000 + 1))
    header.size = 10**12
    (directory / "large.tar.gz").write_bytes(gzip.compress(header.tobuf() + bytes(10**6)))
    return [directory / name for name in ("large.zip", "large.tar.gz", "many.zip", "many.tar.gz")]


def measure_read(file, *memory_limit):
    measurement = measure_python("-c", READ_SCRIPT, file, *memory_limit)
    seconds, result = measurement.stdout.strip().split(" ", 1)
    print(f"| {file.name} | {float(seconds):.2f} | {measurement.peak_memory_gb:.2f} | {result} |", flush=True)
    return float(seconds)


def main():
    print(f"{get_cpu_name()}\n\n| File | CPU s | Peak GB | Result |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["PROMM_CACHE"] = str(directory / "cache")
        for archive in write_archives(directory):
            measure_read(archive, ARCHIVE_MEMORY_LIMIT)
        small, large = (measure_read(write_label_file(directory, row_count)) for row_count in ROW_COUNTS)
    print(f"\n{ROW_COUNTS[1]:,} rows take {large / small:.1f} times as long as {ROW_COUNTS[0]:,}.")


if __name__ == "__main__":
    main()

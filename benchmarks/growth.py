"""How the time of `label`, `calibrate`, `drift`, `--explain` and archive input grows with ten times the images.

The backbones are cheap, so that encoding, which is linear, does not hide the rest. Every command starts cold.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

import httpx
from common import measure_promm, parse_arguments, use_empty_cache, write_office_images
from serving import start_server

IMAGE_COUNTS = (400, 4000)


def time_labeling(source, target):
    """The seconds until the page has its first guesses."""
    Path("tiny.toml").write_text('extends = "fast"\nimage_size = 28\n')
    start_time = time.perf_counter()
    arguments = ["--src", source, "--tgt", target, "--out", f"{target}.csv", "--recipe", "tiny.toml", "--no-browser"]
    with start_server("label", *arguments) as (url, _):
        while not httpx.get(f"{url}/api/state", timeout=60).raise_for_status().json()["state"]["teacher"]["is_ready"]:
            time.sleep(0.1)
        return time.perf_counter() - start_time


def time_commands(source, images):
    archives = {name: shutil.make_archive(str(images), name, images) for name in ("zip", "gztar")}
    commands = {
        "`calibrate`": ["calibrate", images, "--model", "small", "--out", f"{images}-calibrated"],
        "`drift`": ["drift", images, "--model", "small", "--report", f"{images}-drift.html"],
        "`predict --explain`": ["predict", images, "--model", "small", "--explain", f"{images}.html"],
        "`predict`, a directory": ["predict", images, "--model", "small.onnx"],
        "`predict`, a zip file": ["predict", archives["zip"], "--model", "small.onnx"],
        "`predict`, a tar.gz file": ["predict", archives["gztar"], "--model", "small.onnx"],
    }
    use_empty_cache()
    seconds = {"`label`, to the first guesses": time_labeling(source, images)}
    for title, arguments in commands.items():
        use_empty_cache()
        seconds[title] = measure_promm(*arguments).seconds
    return seconds


def measure_growth(data):
    use_empty_cache()
    source = write_office_images(data, Path("source"), ["webcam"], 310)
    target = write_office_images(data, Path("target"), ["dslr"], 310)
    measure_promm("fit", "--src", source, "--tgt", target, "--shots=3", "--recipe=small", "--steps=12", "--out=small")
    measure_promm("export", "--model=small", "--out=small.onnx")
    usual, large = (
        time_commands(source, write_office_images(data, Path(f"images{count}"), ["amazon"], count))
        for count in IMAGE_COUNTS
    )
    print(f"| Command | {' | '.join(f'{count:,} images' for count in IMAGE_COUNTS)} | Growth |\n|---|---|---|---|")
    for title, seconds in usual.items():
        print(f"| {title} | {seconds:.1f} s | {large[title]:.1f} s | {large[title] / seconds:.1f}x |")


if __name__ == "__main__":
    data_directory, _ = parse_arguments(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        measure_growth(data_directory)

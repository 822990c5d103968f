"""Retrain the zoo's models, and store those that are new or more accurate."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from common import parse_arguments

from promm_cli.artifacts.manifest import MANIFEST_FILE, WEIGHTS_FILE, read_manifest

ZOO = Path(__file__).absolute().parents[1] / "zoo"
INDEX_HEADER = (
    "# Written by benchmarks/build_zoo.py. Accuracy is on the unlabeled target, with seed 0.\n"
    "# A command ran with the defaults of its time, which the model's manifest records.\n"
)
CREDITS = {
    "pacs": ("PACS by Li, Yang, Song and Hospedales, ICCV 2017", "Research use"),
    "office31": ("Office-31 by Saenko, Kulis, Fritz and Darrell, ECCV 2010", "Research use"),
    "digits": ("Handwritten digits by Alpaydin and Kaynak (UCI, 1998); DejaVu, STIX and BaKoMa fonts", "CC BY 4.0"),
}
FIT_COMMAND = "promm fit --root {} --src {} --tgt {} --dataset none --shots 3 --recipe fast"
DIGITS_COMMAND = "promm demo && promm fit --src runs/demo-images/printed --tgt runs/demo-images/handwritten --shots 3"
PHOTO_MODEL_NAMES = (
    *(f"pacs-photo-{target}" for target in ("sketch", "cartoon", "art_painting")),
    *("office31-amazon-webcam", "office31-webcam-amazon"),
)
COMMANDS = {
    **{name: FIT_COMMAND.format(*name.split("-")) for name in PHOTO_MODEL_NAMES},
    "digits-printed-handwritten": f"{DIGITS_COMMAND} --recipe fast --image-size 112",
    "digits-printed-handwritten-small": f"{DIGITS_COMMAND} --recipe small",
}
# Users' predictions change with a model, so a gain within the noise of one run does not replace it.
MIN_ACCURACY_GAIN = 0.01


def build_model(name, data_directory, entry):
    """Train the model, and copy it into `zoo/` if it beats the stored `entry`. Return the entry that applies."""
    dataset = name.partition("-")[0]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, dataset).symlink_to(data_directory / dataset)
        for step in COMMANDS[name].split(" && "):
            arguments = [sys.executable, "-m", "promm_cli", *shlex.split(step)[1:], "--json"]
            result = json.loads(subprocess.run(arguments, cwd=directory, stdout=subprocess.PIPE, check=True).stdout)
        print(f"{name}: {result['accuracy']:.4f}, stored {entry and entry['accuracy']}", flush=True)
        if entry and result["accuracy"] < entry["accuracy"] + MIN_ACCURACY_GAIN:
            return entry
        (ZOO / name).mkdir(exist_ok=True)
        for file_name in (MANIFEST_FILE, WEIGHTS_FILE):
            shutil.copyfile(Path(directory, result["model"], file_name), ZOO / name / file_name)
    manifest = read_manifest(ZOO / name)
    return {
        "name": name,
        "sha256": manifest.weights_sha256,
        "accuracy": round(manifest.metrics.accuracy, 4),
        "baseline_accuracy": round(manifest.metrics.baseline_accuracy, 4),
        "shots": manifest.shots,
        "classes": len(manifest.classes),
        **dict(zip(("credit", "terms"), CREDITS[dataset], strict=True)),
        "command": COMMANDS[name],
    }


def format_entry(entry):
    return "\n[[models]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())


if __name__ == "__main__":
    data_directory, names = parse_arguments(__doc__, COMMANDS)
    index_file = ZOO / "index.toml"
    entries = {entry["name"]: entry for entry in tomllib.loads(index_file.read_text())["models"]}
    for name in names:
        entries[name] = build_model(name, data_directory, entries.get(name))
        index_file.write_text(INDEX_HEADER + "".join(map(format_entry, entries.values())))

"""Takes one small model of each of 30 timm families through end-to-end `fit`, `load` and `export` on the CPU.

It uses random weights and generated images. Each model runs in a forked process, so a crash is reported as its result.
The exit status is 1 unless each model works or is rejected before training.

python benchmarks/backbones.py [NAME[:SIZE]...]
"""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import promm_cli
from promm_cli.training.state import TrainingState

DEFAULT_IMAGE_SIZE = 64
BACKBONES = (
    *("resnet10t", "regnetx_002", "densenet121", "efficientnet_b0", "tf_efficientnetv2_b0", "mobilenetv3_small_050"),
    *("mobilenetv4_conv_small_050", "ghostnet_050", "convnextv2_atto", "nf_regnet_b0", "repvgg_a0", "mobileone_s0"),
    *("inception_next_atto", "mambaout_femto", "poolformer_s12", "mixer_s32_224", "fastvit_t8", "mobilevit_xxs"),
    *("edgenext_xx_small", "efficientvit_b0", "repvit_m0_9", "levit_128s", "deit_tiny_distilled_patch16_224"),
    *("eva02_tiny_patch14_224:56", "swin_tiny_patch4_window7_224", "pvt_v2_b0", "xcit_nano_12_p16_224"),
    *("coat_lite_tiny", "hiera_tiny_224", "botnet26t_256:224"),
)
CLASS_COUNT, IMAGES_PER_CLASS = 2, 4
SETTINGS = {"pretrained": False, "report": False, "source_batch": 4, "labeled_batch": 2, "unlabeled_batch": 2}


def write_images():
    rng = np.random.default_rng(0)
    for domain in ("source", "target"):
        for label, index in np.ndindex(CLASS_COUNT, IMAGES_PER_CLASS):
            path = Path(domain, f"class{label}", f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(100 * label, 100 * label + 150, (64, 64, 3), np.uint8)).save(path)


def check_backbone(name, size):
    """Return whether the model works or is rejected before training, and a description of the result."""
    stage = "fit"
    step_spy = mock.patch.object(TrainingState, "finish_step", autospec=True, side_effect=TrainingState.finish_step)
    with tempfile.TemporaryDirectory() as directory, step_spy as finish_step:
        run = Path(directory, "run")
        try:
            options = {"recipe": "paper", "backbone": name, "image_size": size, "steps": 2, "settings": SETTINGS}
            promm_cli.fit("source", "target", shots=1, device="cpu", out=run, **options)
            stage = "load"
            predictions = promm_cli.load(run, device="cpu").predict("target")
            assert np.isfinite([prediction.confidence for prediction in predictions]).all()
            stage = "export"
            promm_cli.export(run)
        except Exception as error:
            if isinstance(error, promm_cli.PrommError) and not finish_step.called:
                return True, f"rejected before training: {error}"
            return False, f"FAILED in {stage}: {error!r:.300}"
    return True, "works"


def main():
    torch.set_num_threads(1)  # OpenMP's thread pool does not survive a fork
    write_images()
    # Run once in this process, so that the forked ones inherit every lazily imported module.
    check_backbone("test_resnet", DEFAULT_IMAGE_SIZE)
    print("| Backbone | Image size | Result |\n|---|---|---|", flush=True)
    failure_count = 0
    for backbone in sys.argv[1:] or BACKBONES:
        name, _, size = backbone.partition(":")
        size = int(size or DEFAULT_IMAGE_SIZE)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
            try:
                is_success, description = executor.submit(check_backbone, name, size).result()
            except BrokenProcessPool:
                is_success, description = False, "FAILED: the process crashed"
        failure_count += not is_success
        print(f"| `{name}` | {size} | {description} |", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        os.environ["PROMM_CACHE"] = "cache"
        sys.exit(main())

import os
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import promm_cli
from promm_cli.inference import runtime
from promm_cli.inference.predictor import Predictor
from promm_cli.inference.torch_backend import TorchBackend

PROJECT = Path(__file__).parents[2]
CUDA_PROVIDER = Path(find_spec("onnxruntime").origin).parent / "capi/libonnxruntime_providers_cuda.so"


def test_min_confidence_accepts_the_same_images_in_bf16_and_fp32(run, target):
    bf16, fp32 = (Predictor(TorchBackend(run.model, "cpu", precision)) for precision in ("bf16", "fp32"))
    paths = sorted(target.glob("*/*0[0-3].png"))
    confidences = np.array([[row.confidence for row in predictor.predict(paths)] for predictor in (bf16, fp32)])
    index = np.ptp(confidences, axis=0).argmax()
    threshold = confidences[:, index].mean()
    assert confidences[:, index].min() < threshold < confidences[:, index].max(), "rounding alone would decide"
    actual, expected = ([row.label for row in predictor.predict(paths, 1, threshold)] for predictor in (bf16, fp32))
    assert actual == expected


def test_exact_torch_confidences_match_fp32_export(run, onnx_file, target):
    actual, expected = (promm_cli.load(model, exact=True).predict(target) for model in (onnx_file, run.model))
    assert [row.confidence for row in actual] == pytest.approx([row.confidence for row in expected], abs=1e-4)


def test_unavailable_cuda_device_is_an_error(cli, onnx_file, target):
    result = cli("predict", target, "--model", onnx_file, "--device", "cuda:99")
    assert (result.status, result.out) == (1, "") and "CUDA" in result.err


def test_telemetry_is_disabled_during_import_only(monkeypatch):
    monkeypatch.delenv(runtime.TELEMETRY_VARIABLE, raising=False)
    monkeypatch.setattr(runtime, "import_module", lambda name: os.environ.get("ORT_DISABLE_TELEMETRY"))
    assert runtime.import_onnxruntime() == "1" and runtime.TELEMETRY_VARIABLE not in os.environ


def test_no_module_imports_onnxruntime_directly():
    pattern = re.compile(r"^\s*(import|from) onnxruntime", re.M)
    assert not [path for path in (PROJECT / "promm_cli").rglob("*.py") if pattern.search(path.read_text())]


@pytest.mark.skipif(sys.platform != "linux" or not CUDA_PROVIDER.exists(), reason="needs onnxruntime-gpu on Linux")
def test_cuda_provider_dependencies_are_installed_except_the_driver():
    directories = (CUDA_PROVIDER.parents[2] / "nvidia").glob("*/lib")
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, directories))}
    libraries = subprocess.check_output(["ldd", CUDA_PROVIDER], env=environment, text=True)
    assert "libcublas" in libraries
    assert set(re.findall(r"(\S+) => not found", libraries)) <= {"libcuda.so.1"}


def test_serving_requirements_are_project_dependencies():
    requirements = {line for line in (PROJECT / "requirements-serve.txt").read_text().splitlines() if line[0] != "#"}
    assert requirements <= set(tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"])

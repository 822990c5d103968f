"""Tests of the CUDA code paths, skipped without a CUDA device."""

import copy
import signal
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from support.data import OFFLINE_SETTINGS, SMALL_BATCHES, make_fit_options, write_striped_task

import promm_cli
from promm_cli.adaptation.model_selection import Screening, select_candidate
from promm_cli.api import candidates
from promm_cli.datasets.images import Preprocess
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.features.views import Augmentation
from promm_cli.models.backbone import create_encoder
from promm_cli.models.runners import CudaGraphRunner, EncoderRunner
from promm_cli.training.methods import METHODS
from promm_cli.training.state import TrainingState

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def make_cuda_options(recipe, settings=None, **options):
    return make_fit_options(recipe, SMALL_BATCHES | (settings or {}), device="cuda", **options)


def make_small_options(**settings):
    settings = {"pretrained": False, "report": False, "source_batch": 8, "labeled_batch": 4, **settings}
    return {"recipe": "small", "steps": 60, "device": "cuda", "settings": settings}


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return write_striped_task(tmp_path_factory.mktemp("stripes"))


@pytest.fixture
def interrupt_after(monkeypatch):
    """Returns a function that schedules one SIGINT after `step_count` steps, and returns the list of finished steps."""

    def schedule_interrupt(step_count):
        finish_step, completed_steps = TrainingState.finish_step, []

        def finish_step_and_interrupt_once(state):
            finish_step(state)
            completed_steps.append(state.step)
            if len(completed_steps) == step_count:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(TrainingState, "finish_step", finish_step_and_interrupt_once)
        return completed_steps

    return schedule_interrupt


def predict_labels(model, images, device):
    return [prediction.label for prediction in promm_cli.load(model, device=device).predict(images)]


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_cuda_graph_training_matches_eager_training(backbone):
    torch.manual_seed(0)
    initial_encoder = create_encoder(backbone, 32, frozen=False, pretrained=False, patches=True).move_to(
        torch.device("cuda")
    )
    batches = torch.randint(256, (4, 2, 6, 32, 32, 3), dtype=torch.uint8, device="cuda")

    def train_encoder(runner):
        encoder = copy.deepcopy(initial_encoder).train()
        optimizer = torch.optim.SGD(encoder.parameters(), 0.01)
        for first, second in batches:
            runner.reset_step()
            optimizer.zero_grad()
            (runner(encoder, first)[:, 0].sum() - runner(encoder, second)[:, 1].sum()).backward()
            optimizer.step()
        return flatten_weights(encoder)

    def flatten_weights(encoder):
        return torch.cat([value.flatten() for value in encoder.state_dict().values() if value.is_floating_point()])

    expected = train_encoder(EncoderRunner())
    assert (train_encoder(CudaGraphRunner(torch.float32)) - expected).norm() < 0.01 * (
        expected - flatten_weights(initial_encoder)
    ).norm()


def test_strong_view_matches_cpu():
    augmentation = Augmentation(Preprocess(size=32, resize=40), flip=True, zoom=0.7)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(256, size=(100, 40, 40, 3), dtype=np.uint8))
    cpu_views, cuda_views = (
        augmentation.make_strong_view(pixels.to(device), np.random.default_rng(0)).cpu() for device in ("cpu", "cuda")
    )
    assert (cpu_views != cuda_views).float().mean() < 0.01


@pytest.mark.parametrize("view", ["make_weak_view", "make_strong_view"])
def test_style_view_matches_cpu(view):
    make_view = getattr(StyleAugmentation(32, dihedral=True, style_probability=0.5, invert_probability=0.5), view)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(256, size=(100, 96, 96, 3), dtype=np.uint8))
    cpu_views, cuda_views = (make_view(pixels.to(device), np.random.default_rng(0)).cpu() for device in ("cpu", "cuda"))
    assert (cpu_views.int() - cuda_views.int()).abs().max() <= 1


@pytest.mark.parametrize("method", METHODS)
def test_method_learns_end_to_end(method, source, target):
    assert promm_cli.fit(source, target, shots=2, **make_cuda_options("full", method=method)).accuracy > 0.8


@pytest.mark.parametrize(("recipe", "precision"), [("fast", "bf16"), ("full", "fp16"), ("full", "fp32")])
def test_adapted_model_predicts_same_labels_on_cpu_and_cuda(recipe, precision, source, target):
    parent = promm_cli.fit(source, target, shots=0, **make_cuda_options(recipe, {"precision": precision})).model
    settings = OFFLINE_SETTINGS | {"precision": precision}
    model = promm_cli.adapt(target, model=parent, shots=0, steps=10, device="cuda", settings=settings).model
    cpu_labels = predict_labels(model, target, "cpu")
    assert predict_labels(model, target, "cuda") == cpu_labels and len(set(cpu_labels)) == 3


def test_interrupted_run_resumes_from_its_checkpoint(source, target, interrupt_after):
    options = make_cuda_options("full", {"head_steps": 0, "lr": 1e-3}, steps=30)
    completed_steps = interrupt_after(7)
    with pytest.raises(KeyboardInterrupt):
        promm_cli.fit(source, target, shots=2, **options)
    result = promm_cli.fit(source, target, shots=2, resume=True, **options)
    assert completed_steps == list(range(1, 31))
    assert result.accuracy > 0.8


@pytest.mark.parametrize(("shots", "precision"), [(0, "fp32"), (3, "fp32"), (3, "bf16"), (3, "fp16")])
def test_small_fits_adapts_and_predicts_same_labels_on_cpu_and_cuda(shots, precision, stripes):
    parent = promm_cli.fit(*stripes, shots=shots, **make_small_options(precision=precision))
    assert parent.accuracy > 0.8
    settings = {"report": False, "precision": precision}
    adapted = promm_cli.adapt(stripes[1], model=parent.model, shots=shots, steps=12, device="cuda", settings=settings)
    assert adapted.recipe == "small" and adapted.accuracy > 0.8
    assert predict_labels(adapted.model, stripes[1], "cuda") == predict_labels(adapted.model, stripes[1], "cpu")


def test_small_resumes_target_stage_without_repeating_source_stage(stripes, interrupt_after, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", str(tmp_path / "cache"))
    options = make_small_options()
    completed_steps = interrupt_after(options["steps"] + 25)
    with pytest.raises(KeyboardInterrupt):
        promm_cli.fit(*stripes, shots=3, **options)
    result = promm_cli.fit(*stripes, shots=3, resume=True, **options)
    assert completed_steps == 2 * list(range(1, options["steps"] + 1))
    assert result.accuracy > 0.8


@pytest.mark.parametrize("expected_recipe", ["fast", "small"])
def test_auto_trains_both_candidates_and_saves_selected_one(expected_recipe, source, target, stripes, monkeypatch):
    """The selection is forced, since random weights decide it by chance."""

    def screen_with_probe(features, frozen, measure_cnn):
        return Screening(True, True, f"The CNN's source accuracy is {measure_cnn():.0%}.")

    def select_expected_recipe(*arguments):
        return replace(select_candidate(*arguments), prefers_cnn=expected_recipe == "small")

    monkeypatch.setattr(candidates, "screen_candidates", screen_with_probe)
    monkeypatch.setattr(candidates, "select_candidate", select_expected_recipe)
    domains = stripes if expected_recipe == "small" else (source, target)
    result = promm_cli.fit(*domains, shots=3, **make_cuda_options("auto", {"report": True}, steps=60))
    assert [candidate.recipe for candidate in result.candidates] == ["fast", "small"]
    assert result.recipe == expected_recipe and result.accuracy > 0.8
    assert predict_labels(result.model, domains[1], "cuda") == predict_labels(result.model, domains[1], "cpu")


@pytest.mark.skipif("CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="no onnxruntime-gpu")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_export_matches_torch_model_on_cuda(precision, run, target):
    onnx_path = promm_cli.export(run.model, out="model.onnx", precision=precision).path
    assert predict_labels(onnx_path, target, "cuda") == predict_labels(run.model, target, "cuda")

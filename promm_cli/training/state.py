"""The state that training changes: weights, their moving average, the optimizer and the step."""

from pathlib import Path
from typing import Any, cast

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from promm_cli.config.recipe import Recipe
from promm_cli.models.classifier import Classifier
from promm_cli.models.device import Hardware
from promm_cli.models.distributed import all_reduce_sum, get_world_size
from promm_cli.training.batch import Batch
from promm_cli.training.checkpoint import read_checkpoint, write_checkpoint
from promm_cli.training.methods.base import LossTerms, Method
from promm_cli.training.schedule import resolve_backbone_lr
from promm_cli.training.self_teacher import SelfTeacher


class Learner(nn.Module):
    """A model and its method, as the one module that DDP wraps."""

    def __init__(self, model: Classifier, method: Method, teacher: SelfTeacher | None = None) -> None:
        super().__init__()
        self.model = model
        self.method = method
        self.teacher = teacher

    def forward(self, batch: Batch, step: int) -> LossTerms:
        return self.method(self.model, batch, step)


class TrainingState:
    """Batches and random numbers are functions of the step, so no sampler or generator state is stored."""

    def __init__(self, learner: Learner, recipe: Recipe, hardware: Hardware) -> None:
        self.learner = learner
        self.step = 0
        self.history: list[dict[str, float]] = []
        self.optimizer = _build_optimizer(learner, recipe)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self._max_decay = recipe.ema
        self._ema = ModelEmaV3(learner.model)

    def finish_step(self) -> None:
        # The ramp keeps the initial weights out of a short run's average.
        self._ema.decay = min(self._max_decay, (1 + self.step) / (10 + self.step))
        self._ema.update(self.learner.model)
        self.step += 1
        if self.learner.teacher:
            self.learner.teacher.update(self.step, cast(Classifier, self._ema.module))

    def load_ema_weights(self) -> None:
        """Copy the average into the model. Ranks differ only in BatchNorm statistics, which are averaged here."""
        weights = _get_float_tensors(self.learner.model)
        for name, value in _get_float_tensors(self._ema.module).items():
            weights[name].copy_(all_reduce_sum(value) / get_world_size())

    def has_finite_weights(self) -> bool:
        return bool(nn.utils.get_total_norm(_get_float_tensors(self.learner.model).values()).isfinite())

    def save_checkpoint(self, file: Path) -> None:
        tensors = self.learner.state_dict(prefix="learner/")
        tensors |= {f"average/{name}": value for name, value in _get_float_tensors(self._ema.module).items()}
        tensors |= self._get_teacher_tensors()
        for name, parameter in self.learner.named_parameters():
            tensors |= {f"optimizer/{name}/{key}": value for key, value in self.optimizer.state[parameter].items()}
        values = {"step": self.step, "history": self.history, "scaler": self.scaler.state_dict()}
        write_checkpoint(file, tensors, values)

    def load_checkpoint(self, file: Path) -> None:
        tensors, values = read_checkpoint(file)

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.step, self.history = values["step"], values["history"]
        self.scaler.load_state_dict(values["scaler"])
        self.learner.load_state_dict(select_tensors("learner/"))
        self._ema.module.load_state_dict(select_tensors("average/"), strict=False)
        for name, value in self._get_teacher_tensors().items():
            value.copy_(tensors[name])
        for name, parameter in self.learner.named_parameters():
            # Fused optimizers need their state in the parameter's memory layout.
            self.optimizer.state[parameter] = {
                key: value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
                for key, value in select_tensors(f"optimizer/{name}/").items()
            }

    def _get_teacher_tensors(self) -> dict[str, Tensor]:
        teacher = self.learner.teacher
        return {f"teacher/{name}": value for name, value in teacher.state.items()} if teacher else {}


def _get_float_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.state_dict().items() if value.is_floating_point()}


def _build_optimizer(learner: Learner, recipe: Recipe) -> torch.optim.Optimizer:
    encoder = learner.model.encoder
    groups: list[dict[str, Any]] = [
        {"params": list(encoder.parameters()), "base_lr": resolve_backbone_lr(recipe, encoder)},
        {"params": [*learner.model.head.parameters(), *learner.method.parameters()], "base_lr": recipe.head_lr},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)

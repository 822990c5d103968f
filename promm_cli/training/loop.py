"""The one training loop, for every method, end to end or over cached features."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from promm_cli.config.recipe import Recipe
from promm_cli.models import distributed
from promm_cli.models.device import Hardware, configure_cudnn
from promm_cli.training.batch import Batch
from promm_cli.training.log import MetricsLog
from promm_cli.training.sampler import BatchSampler
from promm_cli.training.schedule import compute_lr_multiplier
from promm_cli.training.seeding import seed_generators
from promm_cli.training.state import Learner, TrainingState
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError
from promm_cli.utils.parallel import get_cpu_count, map_in_threads


def train_model(
    learner: Learner,
    sampler: BatchSampler,
    recipe: Recipe,
    hardware: Hardware,
    title: str,
    checkpoint: Path | None = None,
    log: MetricsLog | None = None,
) -> None:
    """Train for the method's steps, from the checkpoint if there is one. The model ends with its averaged weights."""
    steps = learner.method.step_count
    state = TrainingState(learner.to(hardware.device).train(), recipe, hardware)
    if checkpoint and checkpoint.exists():
        state.load_checkpoint(checkpoint)
    if log:
        log.reset_history(state.history)
    wrapped = (
        DistributedDataParallel(learner, forward_sync_buffers=False) if distributed.get_world_size() > 1 else learner
    )
    window = _LogWindow()
    with (
        progress.track(title, steps - state.step) as advance,
        _catch_stop_signals() as stop,
        configure_cudnn(benchmark=True),
    ):
        for batch in _iterate_batches(sampler, range(state.step, steps), recipe, hardware):
            _seed_step(hardware, sampler, state.step)
            window.add(state.step, _run_step(state, wrapped, batch, recipe), learner.method.pseudo_labels)
            state.finish_step()
            advance(1)
            stopping = stop.is_set()
            saving = stopping or state.step % recipe.checkpoint_every == 0 or state.step == steps
            if saving or state.step % recipe.log_every == 0:
                window.flush(state, sampler, recipe, log)
            if saving and checkpoint and distributed.get_rank() == 0:
                state.save_checkpoint(checkpoint)
            if stopping:
                raise KeyboardInterrupt
    if log:
        log.close()
    state.load_ema_weights()
    learner.eval().cpu().zero_grad()


def _run_step(state: TrainingState, learner: nn.Module, batch: Batch, recipe: Recipe) -> dict[str, Tensor]:
    for group in state.optimizer.param_groups:
        group["lr"] = group["base_lr"] * compute_lr_multiplier(
            recipe.schedule, state.step, state.learner.method.step_count
        )
    state.learner.model.runner.reset_step()
    terms: dict[str, Tensor] = learner(batch, state.step)
    state.optimizer.zero_grad()
    state.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
    state.scaler.step(state.optimizer)
    state.scaler.update()
    return terms


def _iterate_batches(sampler: BatchSampler, steps: range, recipe: Recipe, hardware: Hardware) -> Iterator[Batch]:
    # Indexing cached features is faster than passing them between threads.
    threads = 1 if hardware.device.type == "cpu" else min(8, get_cpu_count())
    rest = (
        map(sampler.load_inputs, steps[1:])
        if recipe.frozen
        else map_in_threads(sampler.load_inputs, steps[1:], threads)
    )
    # The first step may record CUDA graphs, and meanwhile no other thread may call CUDA.
    loaded = chain(map(sampler.load_inputs, steps[:1]), rest)
    return (batch.to(hardware.device) for batch in map(sampler.build_batch, steps, loaded, strict=False))


def _seed_step(hardware: Hardware, sampler: BatchSampler, step: int) -> None:
    seed = int(np.random.SeedSequence([sampler.seed, distributed.get_rank(), step]).generate_state(1)[0])
    seed_generators(seed, hardware.device)


class _LogWindow:
    """The steps since the last log line. Their values stay on the device until then."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._losses: list[Tensor] = []
        self._pseudo_labels: dict[int, Tensor] = {}

    def add(self, step: int, terms: dict[str, Tensor], pseudo_labels: Tensor | None) -> None:
        self._names = list(terms)
        self._losses.append(torch.stack(list(terms.values())).detach())
        if pseudo_labels is not None:
            self._pseudo_labels[step] = pseudo_labels

    def flush(self, state: TrainingState, sampler: BatchSampler, recipe: Recipe, log: MetricsLog | None) -> None:
        means = distributed.all_reduce_sum(torch.stack(self._losses).mean(dim=0)) / distributed.get_world_size()
        if not (means.isfinite().all() and state.has_finite_weights()):
            raise PrommError(
                f"The loss or a weight is not finite at step {state.step} (lr={recipe.lr}, head_lr={recipe.head_lr}). "
                "The last checkpoint, if any, is kept. Restart with lower values of --set lr and --set head_lr."
            )
        if log:
            record = {
                "step": state.step,
                "loss": means.sum().item(),
                **dict(zip(self._names, means.tolist(), strict=True)),
            }
            rows = np.array([sampler.get_rows(step).unlabeled for step in self._pseudo_labels])
            labels = torch.stack(list(self._pseudo_labels.values())).cpu().numpy() if self._pseudo_labels else None
            log.write_record(record, rows, labels)
            state.history.append(record)
        self._losses, self._pseudo_labels = [], {}


@contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM let the step end and be saved. A second one stops at once."""
    stop = threading.Event()

    def handle_signal(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    # Ranks would stop at different steps, so several of them fall back on the last checkpoint.
    may_catch = threading.current_thread() is threading.main_thread() and distributed.get_world_size() == 1
    previous = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM) if may_catch}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

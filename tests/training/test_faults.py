"""Interrupted runs, damaged caches, full disks and several processes."""

import errno
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch
from support.data import SMALL_BATCHES, make_fit_flags, make_fit_options, read_weights

import promm_cli
from promm_cli import PrommError
from promm_cli.training.methods.source import Source
from promm_cli.training.state import TrainingState
from promm_cli.utils.cache import Cache

FREQUENT_CHECKPOINTS = {**SMALL_BATCHES, "checkpoint_every": 4}


def call_at_step(monkeypatch, step, action):
    original = TrainingState.finish_step

    def finish_step(state):
        original(state)
        if state.step == step and state.learner.method.step_count != 200:
            action()

    monkeypatch.setattr(TrainingState, "finish_step", finish_step)


def make_raiser(error):
    def action(*arguments):
        raise error

    return action


@pytest.mark.parametrize(
    ("recipe", "method", "signal_number"),
    [("fast", "promm", signal.SIGINT), ("full", "promm", signal.SIGTERM), ("paper", "cdan", signal.SIGINT)],
)
def test_interrupted_run_resumes_to_same_weights(recipe, method, signal_number, source, target, monkeypatch):
    options = make_fit_options(recipe, FREQUENT_CHECKPOINTS, method=method, steps=12)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        call_at_step(patch, 7, lambda: os.kill(os.getpid(), signal_number))
        promm_cli.fit(source, target, shots=1, **options)
    with pytest.raises(PrommError, match="steps was 12, now 13"):
        promm_cli.fit(source, target, shots=1, resume=True, **options | {"steps": 13})
    with pytest.raises(PrommError, match="labelled images was 3"):
        promm_cli.fit(source, target, shots=2, resume=True, **options)
    with monkeypatch.context() as patch:
        call_at_step(patch, 7, make_raiser(AssertionError("this step was completed already")))
        resumed = promm_cli.fit(source, target, shots=1, resume=True, **options)
    assert resumed.model.name == "shop-street-1" and not (resumed.model / "unfinished").exists()
    assert read_weights(resumed.model) == read_weights(promm_cli.fit(source, target, shots=1, **options).model)


def test_killed_run_resumes_to_same_weights(cli, run, source, target):
    shutil.copytree(run.model, "runs/older")
    command = [
        "fit",
        "--src",
        source,
        "--tgt",
        target,
        "--shots=1",
        *make_fit_flags(recipe="paper", settings=FREQUENT_CHECKPOINTS, steps=60),
    ]
    with subprocess.Popen([sys.executable, "-m", "promm_cli", *command], stderr=subprocess.DEVNULL) as child:
        while not Path("runs/shop-street-1/unfinished/checkpoint.safetensors").exists():
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(signal.SIGSTOP)
        second = cli(*command, "--resume")
        child.kill()
    assert "Another promm is training" in second.err
    assert "shop-street-1 is unfinished" in cli("predict", target / "sky").err
    assert "Resuming" in cli(*command, "--resume").err
    cli(*command, "--out=uninterrupted")
    assert read_weights("runs/shop-street-1") == read_weights("uninterrupted")


def test_resume_refuses_corrupted_checkpoint_and_other_world_size(source, target, monkeypatch):
    options = make_fit_options("fast", FREQUENT_CHECKPOINTS, out="run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        call_at_step(patch, 7, lambda: os.kill(os.getpid(), signal.SIGINT))
        promm_cli.fit(source, target, shots=1, **options)
    checkpoint, identity = Path("run/unfinished/checkpoint.safetensors"), Path("run/unfinished/identity.json")
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(512)
    checkpoint.write_bytes(content)
    with pytest.raises(PrommError, match="checksum mismatch"):
        promm_cli.fit(source, target, shots=1, resume=True, **options)
    identity.write_text(json.dumps(json.loads(identity.read_text()) | {"world size": 2}))
    with pytest.raises(PrommError, match="world size was 2, now 1"):
        promm_cli.fit(source, target, shots=1, resume=True, **options)


def test_nan_loss_keeps_last_checkpoint(source, target, monkeypatch):
    options, original = make_fit_options("fast", FREQUENT_CHECKPOINTS, method="source", steps=12), Source.forward

    def forward(method, model, batch, step):
        return {"labeled": original(method, model, batch, step)["labeled"] * (torch.nan if step == 6 else 1)}

    with monkeypatch.context() as patch, pytest.raises(PrommError, match="finite"):
        patch.setattr(Source, "forward", forward)
        promm_cli.fit(source, target, shots=1, **options)
    resumed, uninterrupted = (
        promm_cli.fit(source, target, shots=1, resume=resume, **options) for resume in (True, False)
    )
    assert resumed.model.name == "shop-street-1" and read_weights(resumed.model) == read_weights(uninterrupted.model)


def test_full_disk_keeps_last_checkpoint(cli, run, source, target, monkeypatch):
    command = ["fit", "--src", source, "--tgt", target, "--shots=3", *make_fit_flags(settings={"checkpoint_every": 10})]
    with monkeypatch.context() as patch:
        call_at_step(
            patch, 15, lambda: patch.setattr(os, "fsync", make_raiser(OSError(errno.ENOSPC, "No space left on device")))
        )
        full = cli(*command)
    assert full.status == 1 and "No space left" in full.err
    assert "Resuming" in cli(*command, "--resume").err
    assert read_weights("runs/shop-street-1") == read_weights(run.model)


def test_out_of_memory_error_names_settings(source, target, monkeypatch):
    call_at_step(monkeypatch, 1, lambda: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(PrommError, match="unlabeled_batch"):
        promm_cli.fit(source, target, shots=1, **make_fit_options())


def test_feature_extraction_resumes(source, target, monkeypatch, cli):
    monkeypatch.setenv("PROMM_CACHE", "empty")
    monkeypatch.setattr("promm_cli.features.extractor.CACHE_WRITE_INTERVAL", 32)
    command, put = ["fit", "--src", source, "--tgt", target, "--shots=1", *make_fit_flags()], Cache.put

    def put_and_stop(cache, entries):
        put(cache, entries)
        if any(not key.startswith(("readable/", "signature/")) for key in entries):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Cache, "put", put_and_stop)
        assert cli(*command).status == 130
    assert f"Encoding the source: {36 - 32} done" in cli(*command, "--resume").err


@pytest.mark.parametrize("damage", ["entry", "file", "unwritable"])
def test_corrupted_cache_does_not_change_weights(damage, run, source, target, monkeypatch):
    file = Path(shutil.copytree(os.environ["PROMM_CACHE"], "cache"), "features.sqlite")
    monkeypatch.setenv("PROMM_CACHE", str(file if damage == "unwritable" else file.parent))
    if damage == "entry":
        with closing(sqlite3.connect(file)) as db, db:
            db.execute("UPDATE entries SET value = zeroblob(length(value)) WHERE rowid % 2")
    else:
        file.write_bytes(file.read_bytes()[:5000])
    assert read_weights(promm_cli.fit(source, target, shots=3, **make_fit_options()).model) == read_weights(run.model)


def test_concurrent_runs_share_cache(run, source, target, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", "shared")
    command = [
        sys.executable,
        "-m",
        "promm_cli",
        "fit",
        "--src",
        source,
        "--tgt",
        target,
        "--shots=3",
        *make_fit_flags(),
    ]
    children = [subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [child.wait(180) for child in children] == [0, 0]
    assert read_weights("runs/shop-street-1") == read_weights("runs/shop-street-2") == read_weights(run.model)


RANK_SCRIPT = """
import os, sys
from safetensors.torch import save_file
from promm_cli.cli.app import main
from promm_cli.training import student

def train(learner, *arguments, original=student.train_model):
    original(learner, *arguments)
    state = {name: value.contiguous() for name, value in learner.state_dict().items()}
    save_file(state, f"rank{os.environ['RANK']}.safetensors")

student.train_model = train
main()
"""


def test_two_ranks_end_with_equal_weights_and_prototypes(source, target, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", "empty")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    Path("rank.py").write_text(RANK_SCRIPT)
    options = {"recipe": "paper", "settings": FREQUENT_CHECKPOINTS, "steps": 40}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "rank.py"]
    command = [*torchrun, "fit", "--src", source, "--tgt", target, "--shots=1", "--json", *make_fit_flags(**options)]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert completed.returncode == 0, completed.stderr
    first, second = (Path(f"rank{rank}.safetensors").read_bytes() for rank in (0, 1))
    assert b"prototypes.vectors" in first and first == second
    assert [path.name for path in Path("runs").iterdir()] == ["shop-street-1"]
    single_process = promm_cli.fit(source, target, shots=1, **make_fit_options(**options))
    assert json.loads(completed.stdout)["accuracy"] >= single_process.accuracy - 0.03 > 0.9

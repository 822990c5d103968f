"""Importing and calling the library leaves process-wide settings unchanged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

STAGES = ("import", "fit", "predict")


@pytest.fixture(scope="module")
def states(source, target, tmp_path_factory):
    script = Path(__file__).parent / "support" / "record_process_state.py"
    command = [sys.executable, script, source, target]
    result = subprocess.run(command, cwd=tmp_path_factory.mktemp("state"), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("stage", STAGES)
def test_process_state_is_unchanged(stage, states):
    assert states[stage] == states["initial"]

import pytest
import torch

from promm_cli import PrommError
from promm_cli.models import device
from promm_cli.models.device import configure_cudnn, select_device


@pytest.fixture
def mock_gpu(monkeypatch):
    """Returns a function that simulates one GPU, whose kernel launches raise `launch_error` unless it is None."""

    def install(launch_error):
        def launch_kernel(*args, **kwargs):
            if launch_error:
                raise torch.AcceleratorError(launch_error)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
        monkeypatch.setattr(torch, "ones", launch_kernel)

    device._has_cuda_kernels.cache_clear()
    yield install
    device._has_cuda_kernels.cache_clear()


def test_auto_selects_gpu_that_runs_kernels(mock_gpu):
    mock_gpu(launch_error=None)
    assert select_device("auto") == torch.device("cuda:0")


def test_gpu_without_kernels_is_skipped_by_auto_and_rejected_by_name(mock_gpu, caplog):
    mock_gpu("CUDA error: no kernel image is available for execution on the device")
    assert select_device("auto") == select_device("auto") == torch.device("cpu")
    assert caplog.text.count("Ignoring Tesla V100") == 1
    with pytest.raises(PrommError, match="no kernels for Tesla V100"):
        select_device("cuda")


def test_other_cuda_errors_do_not_select_cpu(mock_gpu):
    mock_gpu("CUDA error: out of memory")
    with pytest.raises(RuntimeError, match="out of memory"):
        select_device("auto")


def test_cudnn_flags_are_set_and_restored():
    def get_flags():
        cudnn = torch.backends.cudnn
        return cudnn.enabled, cudnn.benchmark, cudnn.conv.fp32_precision == "tf32"

    with configure_cudnn(benchmark=True):
        assert get_flags() == (True, True, False)
    assert get_flags() == (True, False, True)

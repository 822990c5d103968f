import numpy as np
import pytest
import torch

from promm_cli.features.frozen_encoder import FrozenEncoder
from promm_cli.models.backbone import create_encoder, restore_encoder
from promm_cli.models.device import select_hardware


@pytest.mark.parametrize("backbone", ["resnet10t", "test_resnet", "test_vit", "test_vit2", "test_convnext"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 5e-2)])
def test_frozen_encoder_matches_original_without_modifying_it(backbone, precision, tolerance):
    torch.manual_seed(0)
    encoder = create_encoder(backbone, 32, frozen=True, pretrained=False, patches=True)
    images = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8)
    with torch.no_grad():
        for weight in encoder.parameters():
            weight += 0.02 * torch.randn_like(weight)  # biases and residual scales are initialized to zero
        encoder.train()(images)  # updates the BatchNorm statistics
        expected = encoder.eval()(images)

    actual = FrozenEncoder(encoder, select_hardware("cpu", precision), 32)(images.numpy())

    assert np.linalg.norm(actual - expected.numpy()) < tolerance * expected.norm()
    assert torch.equal(encoder(images), expected)
    assert all(weight.requires_grad for weight in encoder.parameters())

    restored = restore_encoder(encoder.spec, 32)
    restored.load_state_dict(encoder.state_dict())
    assert torch.equal(restored.eval()(images), expected)

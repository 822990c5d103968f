import copy

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from promm_cli.models import backbone
from promm_cli.models.backbone import create_encoder, measure_feature_width, restore_encoder
from promm_cli.models.weights import save_tensors
from promm_cli.utils.errors import UsageError


def create_random_encoder(name, size=32, **options):
    torch.manual_seed(0)
    return create_encoder(name, size, frozen=False, pretrained=False, patches=False, **options)


def make_images(count, size):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def publish_weights(tmp_path, monkeypatch):
    """Returns a function that makes a randomly initialized network the pretrained weights of `name`."""

    def publish(name):
        net, path = timm.create_model(name), tmp_path / ("0" * 40) / "model.safetensors"
        path.parent.mkdir()
        save_file(net.state_dict(), path)
        monkeypatch.setattr(backbone, "_download_weights", lambda hub_id, revision: path)
        return net.eval()

    return publish


def test_truncated_resnet_outputs_pooled_third_stage_of_pretrained_weights(publish_weights):
    net, images = publish_weights("resnet18.tv_in1k"), make_images(2, 48)
    encoder = create_encoder("resnet18.tv_in1k", 48, frozen=True, pretrained=True, patches=True, stage_count=3).eval()
    pixels = ((images - encoder.mean) / encoder.std).permute(0, 3, 1, 2)
    (third_stage,) = net.forward_intermediates(pixels, [3], intermediates_only=True)

    assert measure_feature_width(encoder, 48) == 256
    assert not any("layer4" in key for key in encoder.state_dict())
    torch.testing.assert_close(encoder(images), third_stage.mean(dim=(2, 3)))
    assert torch.equal(restore_encoder(encoder.spec, 48).eval()(images), encoder(images))


@pytest.mark.parametrize(
    ("name", "expected_width"), [("test_convnext", 32), ("test_efficientnet", 32), ("test_vit", 64)]
)
def test_truncation_removes_parameters_and_leaves_none_unused(name, expected_width):
    encoder = create_random_encoder(name, stage_count=2)
    features = encoder(make_images(2, 32))
    features.sum().backward()

    assert features.shape == (2, expected_width)
    assert len(encoder.state_dict()) < len(create_random_encoder(name).state_dict())
    assert all(parameter.grad is not None for parameter in encoder.parameters())


@pytest.mark.parametrize(
    ("name", "stage_count", "message"),
    [
        ("test_resnet", 5, "between 1 and 4"),
        ("test_resnet", 0, "between 1 and 4"),
        ("convit_tiny", 2, "cannot truncate"),
    ],
)
def test_unsupported_stage_count_is_rejected(name, stage_count, message):
    with pytest.raises(UsageError, match=message):
        create_random_encoder(name, stage_count=stage_count)


@pytest.mark.parametrize("name", ["fastvit_t8", "mobileone_s0", "repvgg_a0"])
def test_channels_last_backward_of_strided_pointwise_stem_matches_float64(name):
    encoder = create_random_encoder(name, 64, stage_count=1)
    reference = copy.deepcopy(encoder).double()
    for model in (encoder.move_to(torch.device("cpu")), reference):
        model(make_images(16, 64)).square().sum().backward()
    actual, expected = (
        torch.cat([parameter.grad.flatten() for parameter in model.net.stem.parameters()])
        for model in (encoder, reference)
    )
    assert (actual - expected).norm() < 0.01 * expected.norm()


def test_skipped_initialization_terminates_on_out_of_range_memory():
    with backbone._ZeroInitialization():
        assert not torch.nn.init.trunc_normal_(torch.full((100,), 5.0), std=0.02).any()


def test_pretrained_weights_that_do_not_fit_image_size_are_rejected(publish_weights):
    publish_weights("botnet26t_256")
    with pytest.raises(UsageError, match=r"botnet26t_256 does not support 224 px .*--image-size 256"):
        create_encoder("botnet26t_256", 224, frozen=False, pretrained=True, patches=False)


def test_tied_weights_are_saved_and_restored(tmp_path):
    encoder, images = create_random_encoder("coat_lite_tiny").eval(), make_images(2, 32)
    save_tensors(encoder.state_dict(), tmp_path / "weights.safetensors")
    restored = restore_encoder(encoder.spec, 32).eval()
    restored.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    assert torch.equal(restored(images), encoder(images))


@pytest.mark.parametrize("patches", [False, [0.5]])
def test_skipping_last_patch_tokens_keeps_features(patches):
    torch.manual_seed(0)
    encoder = create_encoder("test_vit", 32, frozen=True, pretrained=False, patches=patches).eval()
    reference = create_encoder("test_vit", 32, frozen=True, pretrained=False, patches=[0.5, 1.0]).eval()
    reference.load_state_dict(encoder.state_dict())
    token_counts, images = [], torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    encoder.net.blocks[-1].mlp.fc1.register_forward_hook(lambda *args: token_counts.append(args[2].shape[1]))

    actual = encoder(images)
    actual = actual if patches else torch.nn.functional.normalize(actual)

    assert token_counts == [1]
    assert torch.allclose(actual, reference(images)[:, : actual.shape[1]], atol=1e-5)

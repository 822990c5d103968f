import numpy as np
import pytest
import torch

from promm_cli.artifacts.manifest import HeadSpec
from promm_cli.models.backbone import create_encoder, measure_feature_width
from promm_cli.models.classifier import Classifier, Head
from promm_cli.models.saliency import compute_saliency

SIZE = 96


@pytest.mark.parametrize(
    ("backbone", "stage_count"),
    [("test_vit", None), ("test_resnet", None), ("test_resnet", 2), ("test_convnext", None)],
)
def test_saliency_is_highest_on_the_object(backbone, stage_count):
    """The head is set to detect a red square, which is placed off the diagonal so that a transposed map fails."""
    torch.manual_seed(0)
    encoder = create_encoder(backbone, SIZE, frozen=True, pretrained=False, patches=True, stage_count=stage_count)
    background = torch.full((SIZE, SIZE, 3), 120, dtype=torch.uint8)
    image = background.clone()
    image[: SIZE // 3, -SIZE // 3 :] = torch.tensor([255, 0, 0])
    width = measure_feature_width(encoder, SIZE)
    head = Head(HeadSpec(inputs=width, width=2, temperature=0.1), 2)
    with torch.no_grad():
        features = encoder(torch.stack([image, background]))
        direction = features[0] - features[1]
        head.centre.copy_(features[1])
        head.neck.weight.copy_(torch.stack([direction / direction.square().sum(), torch.zeros(width)]))
        head.neck.bias.copy_(torch.tensor([0.0, 1.0]))
        head.linear.weight.copy_(torch.eye(2))
    feature, saliency = compute_saliency(Classifier(encoder, head), image, 0)
    row, column = np.array(np.unravel_index(saliency.argmax().item(), saliency.shape)) / saliency.shape
    assert row < 0.4 and column > 0.6 and len(saliency) >= 6
    torch.testing.assert_close(feature, features[0], atol=1e-4, rtol=1e-3)

import pytest

from promm_cli import PrommError
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.images import Preprocess
from promm_cli.datasets.sources import read_data
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.models.backbone import create_encoder
from promm_cli.models.device import select_hardware


@pytest.mark.parametrize("bias", [1e6, float("nan")])
def test_features_outside_fp16_range_are_rejected(bias, source):
    encoder = create_encoder("test_vit", 32, frozen=True, pretrained=False, patches=False)
    encoder.net.norm.bias.data.fill_(bias)
    store = ImageStore(Preprocess(size=32, resize=32), memory_mb=0)
    extractor = FeatureExtractor(encoder, select_hardware("cpu", "fp32"), store, cached=False)
    samples, _ = store.check(read_data(source)[:2], "Checking")
    with pytest.raises(PrommError, match=r"test_vit.* outside the fp16 range"):
        extractor.extract_features(samples, "Encoding")

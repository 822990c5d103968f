import pytest
import torch

from promm_cli.adaptation.source_sampling import encode_source_sample


def sample_source(labels, noise):
    """Return the sampled rows, and every row that was encoded."""
    torch.manual_seed(0)
    class_count, encoded_rows = int(labels.max()) + 1, []
    table = torch.randn(class_count, 64)[labels] + noise * torch.randn(len(labels), 64)

    def encode_rows(rows):
        encoded_rows.extend(rows.tolist())
        return table[rows]

    rows, features = encode_source_sample(labels, class_count, 64, encode_rows)
    assert torch.equal(features, table[rows])
    return rows.tolist(), encoded_rows


def test_easy_source_is_sampled_once_and_keeps_its_class_prior_and_rare_class():
    labels = torch.cat([torch.tensor([0, 0, 0, 1]).repeat(1500), torch.full((5,), 2)])
    rows, encoded_rows = sample_source(labels, noise=0.5)
    assert encoded_rows == rows and labels[rows].bincount().tolist() == [383, 127, 5]


def test_sample_grows_while_more_images_help_and_no_row_is_encoded_twice():
    rows, encoded_rows = sample_source(torch.arange(8192) % 32, noise=2.0)
    assert 512 < len(rows) < 8192 and sorted(encoded_rows) == rows


def test_hard_source_is_encoded_in_full():
    assert len(sample_source(torch.arange(4000) % 4, noise=10)[0]) == 4000


@pytest.mark.parametrize("row_count", [2, 512])
def test_small_source_is_encoded_in_full(row_count):
    assert sample_source(torch.arange(row_count) % 2, noise=0.5)[0] == list(range(row_count))

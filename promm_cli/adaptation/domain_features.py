"""The input of this package: the features of both domains, from any encoder."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from promm_cli.adaptation.probe import Examples, select_labeled_examples
from promm_cli.adaptation.subsampling import MAX_FIT_SAMPLES, subsample_by_class, subsample_indices


@dataclass(frozen=True)
class DomainFeatures:
    source: Tensor
    """Rows by features. It has no rows when there is no source."""
    source_labels: Tensor
    target: Tensor
    class_count: int
    pooled_width: int
    """The leading columns that hold the backbone's pooled output, which the baseline uses alone."""
    parent_logits: Tensor | None = None
    """In `adapt`, the parent's calibrated logits for the target; -inf for a class that the parent lacks."""

    def with_class_count(self, class_count: int) -> DomainFeatures:
        """The same features, with classes appended."""
        logits = self.parent_logits
        if logits is not None:
            logits = pad(logits, (0, class_count - self.class_count), value=-torch.inf)
        return replace(self, class_count=class_count, parent_logits=logits)

    def build_source_examples(self) -> Examples:
        """At most MAX_FIT_SAMPLES rows. In `adapt`, the target with the parent's predictions replaces the source."""
        if self.parent_logits is not None:
            rows = subsample_indices(len(self.target), MAX_FIT_SAMPLES)
            return Examples(self.target[rows], self.parent_logits[rows].softmax(dim=1), torch.ones(len(rows)))
        rows = subsample_by_class(self.source_labels, self.class_count)
        return select_labeled_examples(self.source[rows], self.source_labels[rows], self.class_count)

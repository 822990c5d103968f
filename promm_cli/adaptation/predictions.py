"""What frozen features predict before any training: the baseline, the teacher and their cross-validation."""

from dataclasses import dataclass

from torch import Tensor

from promm_cli.adaptation.baseline import Baseline
from promm_cli.adaptation.cross_validation import predict_out_of_fold
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.evaluation.estimate import OutOfFoldPredictions


@dataclass(frozen=True)
class TargetPredictions:
    probabilities: Tensor
    """For each target row, given all the labels."""
    out_of_fold: OutOfFoldPredictions


def predict_target(
    predictors: list[Baseline | GraphTeacher], labels: Tensor, folds: Tensor, class_count: int
) -> list[TargetPredictions]:
    """The predictions of each of `predictors`, with their cross-validation on the same folds."""
    functions = [predictor.predict_probabilities for predictor in predictors]
    probabilities = [predict(labels) for predict in functions]
    out_of_fold = predict_out_of_fold(functions, labels, folds, class_count)
    return list(map(TargetPredictions, probabilities, out_of_fold, strict=True))

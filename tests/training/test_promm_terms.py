"""Each of ProMM's terms against reference values, and against its equation written as scalar loops."""

import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import normalize

from promm_cli import PrommError
from promm_cli.training.methods.losses import compute_pseudo_label_loss, select_confident_labels
from promm_cli.training.methods.promm import (
    assign_pseudo_labels,
    compute_batch_loss,
    compute_inter_loss,
    compute_intra_loss,
)
from promm_cli.training.methods.prototypes import Prototypes
from promm_cli.training.methods.transport import solve_transport_plan

REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures" / "promm-values.json").read_text())
derandomized = settings(max_examples=15, derandomize=True, deadline=None)
given_shapes = given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 9))


def compute_softmax(row):
    return [math.exp(value) / sum(map(math.exp, row)) for value in row]


def make_random_matrix(seed, row_count, column_count, scale=2.0):
    return scale * torch.randn(row_count, column_count, generator=torch.Generator().manual_seed(seed))


def test_terms_match_reference_values():
    inputs = {name: torch.tensor(value) for name, value in REFERENCE["inputs"].items()}
    expected = REFERENCE["expected"]
    t1, t2 = REFERENCE["settings"]["t1"], REFERENCE["settings"]["t2"]
    weak, strong, source = (
        inputs[f"{name}_features"] @ inputs["prototypes"].T for name in ("weak", "strong", "source")
    )
    plan = solve_transport_plan(1 - weak.T, reg=1, marginal_reg=1)
    torch.testing.assert_close(plan, torch.tensor(expected["plan"]), atol=1e-5, rtol=0)
    assert plan.argmax(dim=0).tolist() == expected["transport_labels"]
    actual = {
        "l_intra_hard": compute_intra_loss(plan, 1 - strong.T, "hard"),
        "l_inter": compute_inter_loss(source / t1, inputs["source_labels"], "classes"),
        "l_batch_linear": compute_batch_loss(inputs["weak_logits"] / t2, inputs["strong_logits"] / t2),
        "l_batch_prototype": compute_batch_loss(weak / t1, strong / t1),
    }
    for name, value in actual.items():
        assert value.item() == pytest.approx(expected[name], abs=2e-4), name


@derandomized
@given_shapes
def test_pseudo_label_term_matches_scalar_loop(seed, class_count, batch_size):
    weak, strong = (
        make_random_matrix(seed, batch_size, class_count),
        make_random_matrix(seed + 1, batch_size, class_count),
    )
    total = 0
    for weak_row, strong_row in zip(
        map(compute_softmax, weak.tolist()), map(compute_softmax, strong.tolist()), strict=True
    ):
        total -= math.log(strong_row[weak_row.index(max(weak_row))]) if max(weak_row) >= 0.7 else 0
    assert compute_pseudo_label_loss(strong, select_confident_labels(weak, 0.7)).item() == pytest.approx(
        total / batch_size, abs=1e-5
    )


@derandomized
@given_shapes
def test_intra_term_matches_scalar_loop(seed, class_count, batch_size):
    plan, cost = (
        make_random_matrix(seed, class_count, batch_size).abs(),
        make_random_matrix(seed + 1, class_count, batch_size).abs(),
    )
    hard = sum(cost[max(range(class_count), key=lambda k: plan[k, i]), i] for i in range(batch_size)) / batch_size
    soft = sum(plan[k, i] * cost[k, i] for k in range(class_count) for i in range(batch_size)) / plan.sum()
    torch.testing.assert_close(compute_intra_loss(plan, cost, "hard"), hard)
    torch.testing.assert_close(compute_intra_loss(plan, cost, "soft"), soft)


@derandomized
@given_shapes
def test_inter_term_matches_scalar_loop(seed, class_count, batch_size):
    similarities, labels = make_random_matrix(seed, batch_size, class_count), torch.arange(batch_size) % class_count
    over_classes = (
        -sum(math.log(compute_softmax(similarities[i].tolist())[labels[i]]) for i in range(batch_size)) / batch_size
    )
    over_samples = (
        -sum(math.log(compute_softmax(similarities[:, labels[i]].tolist())[i]) for i in range(batch_size)) / batch_size
    )
    assert compute_inter_loss(similarities, labels, "classes").item() == pytest.approx(over_classes, abs=1e-5)
    assert compute_inter_loss(similarities, labels, "samples").item() == pytest.approx(over_samples, abs=1e-5)


@derandomized
@given_shapes
def test_batch_term_matches_scalar_loop(seed, class_count, batch_size):
    weak, strong = (
        make_random_matrix(seed, batch_size, class_count),
        make_random_matrix(seed + 1, batch_size, class_count),
    )
    weak_rows, strong_rows = list(map(compute_softmax, weak.tolist())), list(map(compute_softmax, strong.tolist()))
    correlation = [
        [sum(weak_rows[k][i] * strong_rows[k][j] for k in range(batch_size)) for j in range(class_count)]
        for i in range(class_count)
    ]
    total = sum(
        abs(value / sum(row) - (i == j))
        for matrix in (correlation, list(zip(*correlation, strict=True)))
        for i, row in enumerate(matrix)
        for j, value in enumerate(row)
    )
    assert compute_batch_loss(weak, strong).item() == pytest.approx(total / (2 * class_count), abs=1e-5)


def test_batch_term_gradient_is_finite_when_probability_underflows():
    logits = torch.tensor([[900.0, 0, -900], [0, 900, -900]], requires_grad=True)
    compute_batch_loss(logits, logits).backward()
    assert logits.grad.isfinite().all()


def test_pseudo_labels_follow_tau1_and_tau2():
    logits = torch.tensor([[0.97, 0.02, 0.01], [0.6, 0.3, 0.1], [0.34, 0.33, 0.33]]).log()
    plan = torch.tensor([[0.0, 0, 0], [0, 0, 0], [1, 1, 1]])
    assert assign_pseudo_labels(logits, plan, tau1=0.95, tau2=0.4).tolist() == [0, 2, -1]


def test_prototype_update_is_moving_average_of_labeled_samples():
    initial_vectors, features = normalize(make_random_matrix(0, 3, 5)), normalize(make_random_matrix(1, 4, 5))
    prototypes = Prototypes(initial_vectors, momentum=0.9)
    prototypes.update(features, torch.tensor([0, 0, 1, -1]))
    expected = [
        0.9 * initial_vectors[0] + 0.1 * (features[0] + features[1]) / 2,
        0.9 * initial_vectors[1] + 0.1 * features[2],
        initial_vectors[2],
    ]
    torch.testing.assert_close(prototypes.vectors, normalize(torch.stack(expected)))


def test_transport_solver_accepts_small_reg_and_reports_numerical_failure():
    cost = 0.5 + make_random_matrix(0, 4, 9).sigmoid()
    assert solve_transport_plan(cost, reg=0.01, marginal_reg=1).sum() > 0.5
    with pytest.raises(PrommError, match="ot_reg"):
        solve_transport_plan(cost, reg=1e-5, marginal_reg=1)

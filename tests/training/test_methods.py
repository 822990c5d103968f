"""Each method's loss against its definition, and each method through fit, evaluate and export."""

import math

import pytest
import torch
from support.data import SMALL_BATCHES, make_fit_options, write_shifted_task
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

import promm_cli
from promm_cli.artifacts.manifest import HeadSpec
from promm_cli.models.classifier import Classifier, Head
from promm_cli.training.batch import Batch, LabeledViews, UnlabeledViews
from promm_cli.training.methods import METHODS
from promm_cli.training.methods.base import MethodContext
from promm_cli.training.methods.promm import compute_batch_loss
from promm_cli.training.methods.reversal import Discriminator
from promm_cli.training.methods.transport import solve_transport_plan


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Classifier(nn.Identity(), Head(HeadSpec(inputs=6, width=5, temperature=0.1), class_count=3))


@pytest.fixture
def batch(model):
    def make_views(size):
        return {view: torch.randn(size, 6) for view in ("weak", "strong", "rotated")} | {
            "turns": torch.arange(size) % 4
        }

    source, target = (LabeledViews(**make_views(size), labels=torch.arange(size) % 3) for size in (5, 2))
    return Batch(source, target, UnlabeledViews(**make_views(8), guide=torch.empty(0)))


CONTEXT = MethodContext(100, *normalize(torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(1)), dim=2))


def create_method(name, **options):
    return METHODS[name](METHODS[name].Options(**options), CONTEXT)


def compute_entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def compute_gradient(loss, parameter):
    return torch.autograd.grad(loss, parameter, retain_graph=True)[0]


@pytest.mark.parametrize("name", [name for name in METHODS if not name.startswith("rot")])
def test_labeled_term_is_cross_entropy_over_source_and_labeled_target(name, model, batch):
    assert_close(
        create_method(name)(model, batch, 50)["labeled"], cross_entropy(model(batch.labeled()).logits, batch.labels)
    )


def test_ent_term_is_weighted_mean_entropy(model, batch):
    assert_close(
        create_method("ent")(model, batch, 0)["entropy"],
        0.1 * compute_entropy(model(batch.unlabeled.weak).logits).mean(),
    )


def test_mme_maximizes_entropy_in_last_layer_and_minimizes_it_in_neck(model, batch):
    term = create_method("mme")(model, batch, 0)["negative_entropy"]
    expected = 0.1 * compute_entropy(model(batch.unlabeled.weak).logits).mean()
    assert_close(
        compute_gradient(term, model.head.linear.weight), -compute_gradient(expected, model.head.linear.weight)
    )
    assert_close(compute_gradient(term, model.head.neck.weight), compute_gradient(expected, model.head.neck.weight))


def test_fixmatch_masks_pseudo_labels_below_tau1(model, batch):
    confidence, labels = model(batch.unlabeled.weak).logits.softmax(dim=1).max(dim=1)
    assert 0 < (confidence >= 0.8).sum() < 8
    losses = cross_entropy(model(batch.unlabeled.strong).logits, labels, reduction="none")
    assert_close(create_method("fixmatch", tau1=0.8)(model, batch, 0)["pseudo"], (losses * (confidence >= 0.8)).mean())


@pytest.mark.parametrize(("name", "options"), [("dann", {}), ("cdan", {}), ("cdan", {"entropy_weights": True})])
def test_domain_term_reverses_gradient_below_discriminator(name, options, model, batch):
    method, domain_losses = create_method(name, **options), []
    for views, sign in ((batch.source, 1), (batch.unlabeled, -1)):
        features, logits = model(views.weak)
        if name == "cdan":
            features = torch.stack(
                [torch.outer(*rows).flatten() for rows in zip(logits.softmax(1).detach(), features, strict=True)]
            )
        weights = 1 + torch.exp(-compute_entropy(logits).detach()) if options else torch.ones(len(views))
        domain_losses.append(
            -(weights * torch.sigmoid(sign * method.discriminator(features)[:, 0]).log()).sum() / weights.sum()
        )
    expected, term = sum(domain_losses) / 2, method(model, batch, 20)["domain"]
    assert_close(term, expected)
    discriminator_weight, strength = method.discriminator[0].weight, 2 / (1 + math.exp(-2)) - 1
    assert_close(compute_gradient(term, discriminator_weight), compute_gradient(expected, discriminator_weight))
    assert_close(
        compute_gradient(term, model.head.neck.weight), -strength * compute_gradient(expected, model.head.neck.weight)
    )


def test_discriminator_separates_normalized_features_in_30_steps():
    torch.manual_seed(0)
    source, target = normalize(torch.randn(2, 32, 512) + 0.5 * torch.randn(2, 1, 512), dim=2)
    discriminator = Discriminator(512, 512)
    optimizer = torch.optim.SGD(discriminator.parameters(), lr=1e-2, momentum=0.9)
    for _ in range(30):
        optimizer.zero_grad()
        (loss := discriminator.compute_loss(source, target, strength=1.0)).backward()
        optimizer.step()
    assert loss < math.log(2) / 2


def test_cdan_projects_outer_product_above_max_width(model, batch, monkeypatch):
    monkeypatch.setattr("promm_cli.training.methods.cdan.MAX_OUTER_PRODUCT_WIDTH", 10)
    method = create_method("cdan")
    assert method.discriminator[0].in_features == 1024
    assert method(model, batch, 1)["domain"].item() == pytest.approx(math.log(2), abs=0.05)


def test_mcl_transports_to_source_prototypes_and_has_no_inter_term(model, batch):
    terms, weak, strong = (
        create_method("mcl")(model, batch, 50),
        model(batch.unlabeled.weak),
        model(batch.unlabeled.strong),
    )
    nearest = solve_transport_plan(1 - CONTEXT.source_means @ weak.features.T, 1, 1).argmax(dim=0)
    assert_close(terms["intra"], (1 - (strong.features * CONTEXT.source_means[nearest]).sum(dim=1)).mean())
    assert_close(terms["batch_linear"], 0.1 * compute_batch_loss(weak.logits, strong.logits))
    assert terms["inter"] == terms["batch_prototype"] == 0


def test_promm_warms_up_and_weights_each_term(model, batch):
    during_warmup, after_warmup = (
        create_method("promm", tau1=0.5)(model, batch, 9),
        create_method("promm", tau1=0.5)(model, batch, 10),
    )
    assert {name for name, value in during_warmup.items() if value} == {"labeled", "pseudo", "batch_linear"}
    doubled = create_method("promm", tau1=0.5, lambda_pseudo=2, lambda_intra=2, lambda_inter=2, lambda_batch=0.2)(
        model, batch, 10
    )
    for name in after_warmup.keys() - {"labeled"}:
        assert after_warmup[name] > 0
        assert_close(doubled[name], 2 * after_warmup[name])


def test_teacher_weight_decays_linearly_to_zero(model, batch):
    batch_with_teacher = Batch(
        batch.source,
        batch.target,
        UnlabeledViews(**{**vars(batch.unlabeled), "guide": torch.eye(3)[torch.arange(8) % 3]}),
    )
    first, middle, last = (create_method("promm")(model, batch_with_teacher, step)["guide"] for step in (0, 35, 70))
    assert_close(middle, first / 2)
    assert first > 0 == last


@pytest.mark.parametrize(("name", "weight"), [("rot-consistency", 0.1), ("rot", 0.0)])
def test_rotation_terms_match_definition(name, weight, model, batch):
    method, rotation, consistency = create_method(name), 0, 0
    labeled = [batch.labeled(field) for field in ("weak", "rotated", "turns")]
    for unrotated, rotated, turns in (labeled, (batch.unlabeled.weak, batch.unlabeled.rotated, batch.unlabeled.turns)):
        reference = model(unrotated).logits.softmax(dim=1).detach()
        probabilities = model(rotated).logits.softmax(dim=1)
        rotation += cross_entropy(method.rotation_head(model(rotated).features / 0.1), turns)
        consistency += (reference * (reference / probabilities).log()).sum(dim=1).mean()
    terms = method(model, batch, 0)
    assert_close(terms["labeled"], cross_entropy(model(labeled[1]).logits, batch.labels))
    assert_close(terms["rotation"], 0.7 * rotation)
    assert_close(
        compute_gradient(terms["consistency"], model.head.neck.weight),
        compute_gradient(weight * consistency, model.head.neck.weight),
    )
    assert_close(terms["entropy"], 0.1 * compute_entropy(model(batch.unlabeled.weak).logits).mean())


@pytest.mark.parametrize("name", METHODS)
def test_method_fits_saves_loads_and_exports(name, source, target):
    end_to_end = promm_cli.fit(
        source, target, shots=1, **make_fit_options("paper", SMALL_BATCHES, method=name, steps=3)
    )
    frozen = promm_cli.fit(source, target, shots=1, **make_fit_options(method=name, steps=60))
    assert promm_cli.evaluate(target, model=frozen.model).accuracy > 0.9
    assert promm_cli.export(end_to_end.model).agreement == 1


def test_promm_recovers_accuracy_that_source_loses_to_domain_shift(tmp_path):
    source, target = write_shifted_task(tmp_path)
    source_only, adapted = (
        promm_cli.fit(source, target, shots=0, **make_fit_options(method=name, steps=50))
        for name in ("source", "promm")
    )
    assert source_only.accuracy < 0.8
    assert adapted.accuracy > 0.95

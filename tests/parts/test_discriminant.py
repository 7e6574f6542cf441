"""LDA with shrinkage and temperature selected by leave-one-out cross-validation."""

import pytest
import torch
from conftest import fit_shared_gaussians, sample_class_features
from torch.testing import assert_close

from promptcl_lib import metrics
from promptcl_lib.parts.discriminant import (
    Discriminant,
    compute_leave_one_out_logits,
    factor_shrunk_covariance,
)


@pytest.mark.parametrize("shrinkage", [0.03, 0.6])
def test_leave_one_out_logits_equal_refitting_without_the_image(shrinkage):
    features, labels = sample_class_features(torch.randn(3, 20), 5)  # fewer images than dimensions
    features = features.double()
    degrees_of_freedom = 15 - 3
    gaussians = fit_shared_gaussians(features, labels)
    variances = gaussians.scatter.diagonal().double() / degrees_of_freedom
    ridge = (shrinkage * (variances + 0.01 * variances.mean())).diag()
    for row, logits in enumerate(compute_leave_one_out_logits(gaussians, features, labels, shrinkage)):
        is_kept = torch.arange(15) != row
        refitted = fit_shared_gaussians(features[is_kept], labels[is_kept])
        precision = ((1 - shrinkage) * refitted.scatter.double() / degrees_of_freedom + ridge).inverse()
        offsets = features[row] - refitted.means
        assert_close(logits, -(offsets @ precision * offsets).sum(dim=1) / 2, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("width", "per_class", "mean_norm"), [(10, 300, 1.8), (400, 30, 3.6)])
def test_confidence_matches_accuracy_on_test_features(width, per_class, mean_norm):
    means = torch.randn(10, width) * mean_norm / width**0.5
    features, labels = sample_class_features(means, per_class)
    test_features, test_labels = sample_class_features(means, 400)
    discriminant = Discriminant()
    discriminant.fit(fit_shared_gaussians(features, labels), features, labels)
    confidences, predictions = discriminant(test_features).exp().max(dim=1)
    is_correct = (predictions == test_labels).numpy()
    assert is_correct.mean() > 0.3
    assert metrics.calibration_error(confidences.numpy(), is_correct) < 7


def sample_features_of_varying_strength(means, per_class):
    features, labels = sample_class_features(torch.zeros_like(means), per_class)
    return 5 + features + torch.empty(len(labels), 1).exponential_() * means[labels], labels


def test_cosines_are_selected_and_help_if_the_strength_of_a_class_varies():
    means = torch.randn(30, 40) * torch.linspace(0.3, 2, 30)[:, None]
    features, labels = sample_features_of_varying_strength(means, 60)
    test_features, test_labels = sample_features_of_varying_strength(means, 200)
    gaussians = fit_shared_gaussians(features, labels)
    plain, blended = Discriminant(), Discriminant(uses_cosines=True)
    accuracies = []
    for discriminant in (plain, blended):
        discriminant.fit(gaussians, features, labels)
        accuracies.append((discriminant(test_features).argmax(dim=1) == test_labels).float().mean())
    assert plain.cosine_weight == 0 < blended.cosine_weight
    assert accuracies[1] > accuracies[0] + 0.03

    whitening = factor_shrunk_covariance(gaussians, blended.shrinkage).inverse().T
    x, mu = (
        (rows - gaussians.means.mean(dim=0)).double() @ whitening for rows in (features, gaussians.means)
    )
    lengths = mu.norm(dim=1)
    cosine_logits = lengths.square().mean().sqrt() * x @ mu.T / lengths
    expected = torch.lerp(-torch.cdist(x, mu).square() / 2, cosine_logits, blended.cosine_weight)
    assert_close(blended(features), (expected / blended.temperature).log_softmax(dim=1), rtol=1e-4, atol=1e-3)


def test_cosines_are_not_selected_for_classes_on_a_line():
    """The middle class is at the centre, where a cosine is undefined."""
    features, labels = sample_class_features(torch.arange(5.0)[:, None].expand(5, 12), 100)
    discriminant = Discriminant(uses_cosines=True)
    discriminant.fit(fit_shared_gaussians(features, labels), features, labels)
    assert discriminant.cosine_weight == 0


@pytest.mark.parametrize("uses_cosines", [False, True])
@pytest.mark.parametrize("label_list", [[0], [0, 1], [0, 0, 1], [3, 3, 3]])
def test_classes_with_one_image_or_zero_variance_are_classified(label_list, uses_cosines):
    labels = torch.tensor(label_list)
    features = torch.randn(4, 30)[labels]
    discriminant = Discriminant(uses_cosines)
    discriminant.fit(fit_shared_gaussians(features, labels), features, labels)
    assert torch.equal(labels.unique()[discriminant(features).argmax(dim=1)], labels)

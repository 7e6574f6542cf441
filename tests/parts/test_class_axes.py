"""Low-rank class covariances, with dense Gaussian densities and scikit-learn's PCA as references."""

import pytest
import torch
from conftest import fit_shared_gaussians, sample_class_features
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from promptcl_lib.parts.class_axes import PRIOR_COUNT, ClassAxes
from promptcl_lib.parts.discriminant import Discriminant, factor_shrunk_covariance


def fit_head_and_axes(features, labels, rank):
    pool = fit_shared_gaussians(features, labels)
    head = Discriminant()
    head.fit(pool, features, labels)
    deviations = features - pool.means[torch.searchsorted(pool.classes, labels)]
    return pool, head, ClassAxes(pool, head, [(deviations, labels)], rank)


@given(counts=st.lists(st.integers(1, 40), min_size=2, max_size=4), rank=st.integers(5, 8))
def test_full_rank_gives_the_densities_of_class_gaussians(counts, rank):
    torch.manual_seed(0)
    counts[0] += 10  # so that the shared covariance is not degenerate
    labels = 3 * torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    features = torch.randn(len(labels), 5) * torch.rand(10, 5)[labels] + labels[:, None]
    pool, head, axes = fit_head_and_axes(features, labels, rank)
    factor = factor_shrunk_covariance(pool, head.shrinkage)
    expected = []
    for label, mean in zip(pool.classes, pool.means.double(), strict=True):
        rows = features[labels == label] - mean
        covariance = factor @ factor.T + rows.T @ rows / (len(rows) + PRIOR_COUNT)
        expected.append(MultivariateNormal(mean, covariance).log_prob(features.double()))
    expected = (torch.stack(expected, dim=1) / head.temperature).log_softmax(dim=1)
    assert_close((head(features) + axes(features)).log_softmax(dim=1), expected, rtol=3e-3, atol=3e-3)


def test_axes_are_principal_components_of_standardised_features():
    features, labels = sample_class_features(torch.randn(2, 6), 50)
    features = features @ torch.randn(6, 6) * torch.logspace(-2, 2, 6)
    pool, _, axes = fit_head_and_axes(features, labels, rank=2)
    scales = pool.compute_within_covariance().diagonal().sqrt()
    pca = PCA(2).fit(features[labels == 1] / scales)
    expected = pca.components_.T * pca.explained_variance_ * 49 / 50 @ pca.components_
    standardised = axes.axes[1] / scales
    assert (standardised.T @ standardised).numpy() == pytest.approx(expected, abs=0.02)


def test_axes_separate_classes_that_differ_only_in_covariance():
    def sample_features():
        features, labels = sample_class_features(torch.zeros(3, 10), 300)
        return features * (1 + 5 * torch.eye(10)[labels]), labels

    _, head, axes = fit_head_and_axes(*sample_features(), rank=1)
    features, labels = sample_features()
    assert (head(features).argmax(dim=1) == labels).float().mean() < 0.5
    assert ((head(features) + axes(features)).argmax(dim=1) == labels).float().mean() > 0.65


def test_deviations_of_stored_axes_reproduce_them():
    pool, head, axes = fit_head_and_axes(*sample_class_features(torch.randn(3, 8), 20), rank=2)
    assert torch.equal(ClassAxes(pool, head, [axes.to_deviations()], rank=2).axes, axes.axes)

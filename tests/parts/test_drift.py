"""Drift compensation of class Gaussians."""

import pytest
import torch
import torch.nn.functional as F
from conftest import fit_shared_gaussians, sample_class_features
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from promptcl_lib.parts.drift import moved


def test_affine_drift_is_compensated_for_classes_outside_the_current_task():
    matrix = torch.eye(6) + 0.3 * torch.randn(6, 6)
    shift = torch.randn(6)
    old_features, old_labels = sample_class_features(3 * torch.randn(4, 6), 20)
    before = torch.randn(200, 6)
    gaussians = fit_shared_gaussians(old_features, old_labels)
    compensated = moved(gaussians, before, before @ matrix + shift, ridge=1e-9)
    expected = fit_shared_gaussians(old_features @ matrix + shift, old_labels)
    assert_close(vars(compensated), vars(expected), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("image_count", [5, 30])
def test_drift_map_equals_ridge_regression_and_keeps_frozen_features(image_count):
    before = torch.randn(image_count, 8)
    before = (before - before.mean(dim=0)) / before.std(dim=0, correction=0) + 2
    gaussians = fit_shared_gaussians(*sample_class_features(torch.randn(3, 8), 4))
    after = before + F.pad(torch.randn(image_count, 3), (0, 5))
    compensated = moved(gaussians, before, after, ridge=0.5)
    expected_drift = (
        Ridge(alpha=0.5 * image_count * 1.01).fit(before, after - before).predict(gaussians.means)
    )
    assert (compensated.means - gaussians.means).numpy() == pytest.approx(expected_drift, abs=1e-4)
    assert torch.equal(compensated.scatter[3:, 3:], gaussians.scatter[3:, 3:])

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from skimage.color import rgb2hed
from sklearn import metrics

from gas_monai.stats.agreement import agreement
from gas_monai.stats.change import haematoxylin, structure_change
from gas_monai.stats.classification import Predictions, compare_metrics, estimate_metrics, point_metrics, weighted_auroc
from gas_monai.stats.faithfulness import checkerboard, glass_change
from gas_monai.stats.paired import mean_by, paired_test, proportion
from gas_monai.stats.realism import FeatureSet, fid, kid
from tests.samples import tissue_field

seeds = st.integers(0, 10**6)


def predictions(seed, classes=2, count=60, skill=1.0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    scores = np.exp(np.round(rng.normal(size=(count, classes)) + skill * np.eye(classes)[labels]))  # rounded, for ties
    return Predictions(labels, scores / scores.sum(1, keepdims=True), np.arange(count).astype(str))


@given(seeds, st.integers(2, 4))
def test_metrics_equal_scikit_learns(seed, classes):
    p = predictions(seed, classes)
    ours, predicted = point_metrics(p), p.probabilities.argmax(1)
    scores = p.probabilities[:, 1] if classes == 2 else p.probabilities
    assert ours["auroc"] == pytest.approx(metrics.roc_auc_score(p.labels, scores, multi_class="ovr"))
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(p.labels, predicted))
    assert ours["sensitivity"] == pytest.approx(
        metrics.recall_score(p.labels, predicted, average="binary" if classes == 2 else "macro")
    )
    assert np.array_equal(p.confusion(), metrics.confusion_matrix(p.labels, predicted))
    if classes == 2:
        assert ours["specificity"] == pytest.approx(metrics.recall_score(p.labels, predicted, pos_label=0))


@given(seeds)
def test_a_resample_is_scored_as_its_repeated_slides_would_be(seed):
    p, weights = predictions(seed), np.random.default_rng(seed).integers(0, 4, (1, 60)).astype(float)
    assert weighted_auroc(p, weights)[0] == pytest.approx(
        metrics.roc_auc_score(p.labels, p.probabilities[:, 1], sample_weight=weights[0])
    )


def test_intervals_match_scipys_bootstrap_and_do_not_shrink_with_more_slides_of_a_patient():
    p = predictions(0, count=200)
    ours = estimate_metrics(p)["accuracy"]
    hits = (p.probabilities.argmax(1) == p.labels).astype(float)
    assert (ours.low, ours.high) == pytest.approx(
        stats.bootstrap([hits], np.mean, method="percentile", rng=0).confidence_interval, abs=0.012
    )
    repeated = estimate_metrics(p.subset(np.tile(np.arange(200), 5)))["accuracy"]
    assert (repeated.low, repeated.high) == pytest.approx((ours.low, ours.high))


def test_the_paired_difference_finds_a_better_classifier_and_not_the_same_one():
    weak, strong = predictions(0, count=200, skill=0.3), predictions(1, count=200, skill=2)
    difference, p = compare_metrics(weak, strong)["auroc"]
    assert difference.low > 0 and p < 0.01
    assert compare_metrics(weak, weak)["auroc"][1] == 1


@given(seeds, st.integers(3, 40))
def test_paired_tests_equal_scipys(seed, count):
    a, b = np.random.default_rng(seed).normal(size=(2, count))
    test = paired_test(a, b)
    assert (test.t_p, test.wilcoxon_p) == pytest.approx((stats.ttest_rel(a, b).pvalue, stats.wilcoxon(a, b).pvalue))
    assert test.difference.low < np.mean(b - a) < test.difference.high


def test_degenerate_samples_give_no_nan():
    assert paired_test([1, 2], [1, 2]).wilcoxon_p == 1
    assert paired_test([1], [2]).t_p is None
    assert paired_test([1, 2, 1], [2, 3, 2]).t_p is None
    assert proportion(0, 0)[0].value is None
    assert estimate_metrics(predictions(0).subset(np.arange(0, 60, 2)))["auroc"].value is None
    assert list(mean_by(["b", "a", "b"], [1, 5, 3])) == [5, 2]


def test_kappa_matches_a_worked_example():
    # Pairs agree on items 1 and 2 and in a third of cases on 3 and 4: 2/3 against 1/2 by chance.
    assert agreement(np.array([[1, 0, 1, 0], [1, 0, 1, 0], [1, 0, 0, 1]])) == pytest.approx(
        {"observed": 2 / 3, "kappa": 1 / 3}
    )
    assert agreement(np.ones((2, 5)))["kappa"] is None


def feature_set(seed, count, width, shift=0.0):
    return FeatureSet(
        np.random.default_rng(seed).normal(shift, 1, (count, width)),
        np.array([f"{seed}-{i // 5}" for i in range(count)]),
        np.full(count, ""),
    )


@pytest.mark.parametrize(("count", "width"), [(200, 16), (30, 128)])
def test_fid_and_kid_equal_their_formulas_even_with_few_images(count, width):
    a, b = feature_set(0, count, width), feature_set(1, count, width, 0.5)
    x, y = a.features, b.features
    root = np.sqrt(np.abs(linalg.eigvals(np.cov(x.T) @ np.cov(y.T)))).sum()
    assert fid(a, b).value == pytest.approx(
        ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(np.cov(x.T) + np.cov(y.T)) - 2 * root, rel=1e-5
    )
    kernel, apart = metrics.pairwise.polynomial_kernel, ~np.eye(count, dtype=bool)
    estimate = kid(a, b)
    assert estimate.value == pytest.approx(kernel(x)[apart].mean() + kernel(y)[apart].mean() - 2 * kernel(x, y).mean())
    assert 0 < estimate.low < estimate.value < estimate.high


def test_haematoxylin_is_scikit_images_channel():
    field = tissue_field()
    assert np.corrcoef(np.maximum(haematoxylin(field), 0).ravel(), rgb2hed(field)[..., 0].ravel())[0, 1] > 0.9999


def test_the_change_score_flags_a_nucleus_and_not_a_stain():
    field = tissue_field()
    y, x = np.unravel_index(cv2.blur(haematoxylin(field), (15, 15))[30:-30, 30:-30].argmin(), (452, 452))
    pasted = cv2.circle(field.copy(), (int(x) + 30, int(y) + 30), 7, (85, 55, 130), -1)
    assert (
        structure_change(field, pasted).flagged
        and structure_change(field, pasted).added > structure_change(field, pasted).lost
    )
    assert structure_change(pasted, field).lost == pytest.approx(structure_change(field, pasted).added)
    assert structure_change(field, (255 * (field / 255) ** (0.7, 0.9, 0.8)).astype(np.uint8)).score < 0.3


def test_a_lone_nucleus_lost_or_added_on_glass_is_flagged():
    glass = np.full((512, 512, 3), 243, np.uint8)
    lone = cv2.circle(glass.copy(), (200, 300), 7, (85, 55, 130), -1)
    assert structure_change(lone, glass).flagged and structure_change(glass, lone).flagged


def test_a_grid_and_a_tint_are_measured():
    glass = np.full((64, 64, 3), 240, np.uint8)
    striped = glass.copy()
    striped[::2] -= 4
    assert (checkerboard(glass, striped), checkerboard(glass, glass - 4), glass_change(glass, striped)) == (2, 0, 2)

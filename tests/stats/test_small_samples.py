"""Intervals and tests on a handful of patients."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from gas_monai.report.comparison import compare
from gas_monai.stats.classification import Predictions, compare_metrics, estimate_metrics
from gas_monai.stats.intervals import sign_flip_p
from gas_monai.stats.thresholds import best_threshold, calibration
from tests.samples import write_rows


def scored(labels, scores, patients=None):
    scores = np.array(scores, float)
    patients = np.arange(len(labels)) if patients is None else np.array(patients)
    return Predictions(np.array(labels, int), np.stack([1 - scores, scores], 1), patients)


@given(st.integers(0, 12), st.integers(0, 12))
def test_with_a_slide_a_patient_an_interval_is_clopper_and_pearsons(found, missed):
    total = found + missed + 1
    ours = estimate_metrics(scored([1] * total + [0], [0.9] * found + [0.1] * (missed + 2)))["sensitivity"]
    assert (ours.low, ours.high) == pytest.approx(stats.binomtest(found, total).proportion_ci(), abs=1e-6)


def test_no_interval_has_no_width():
    none_found = estimate_metrics(scored([1] * 6 + [0] * 6, [0.4] * 6 + [0.1] * 6))
    assert (none_found["sensitivity"].low, none_found["sensitivity"].high) == pytest.approx((0, 0.459), abs=1e-3)
    assert none_found["auroc"].value == 1 and 0.5 < none_found["auroc"].low < 0.8
    twice = estimate_metrics(scored([1] * 12 + [0], [0.4] * 13, [*range(6)] * 2 + [6]))["sensitivity"]
    assert twice.high == pytest.approx(0.459, abs=1e-3)


def test_three_cases_prove_nothing():
    labels = [1, 1, 1, 0, 0, 0]
    changes = compare_metrics(scored(labels, [0.1, 0.2, 0.3, 0.4, 0.41, 0.42]), scored(labels, [0.9] * 3 + [0.1] * 3))
    difference, p = changes["sensitivity"]
    assert (difference.value, p) == (1, 0.25) and difference.low < 0
    assert changes["auroc"][1] >= 2 / 2**6 and changes["auroc"][0].low < 0.6


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=9))
def test_the_test_on_patients_with_several_slides_is_scipys_exact_permutation_test(gains):
    expected = stats.permutation_test([np.array(gains, float)], np.sum, permutation_type="samples").pvalue
    assert sign_flip_p(np.array(gains) / 7) == pytest.approx(expected)


def test_intervals_cover_and_tests_keep_their_level_on_twelve_patients():
    rng, labels, patients = np.random.default_rng(0), np.arange(24) // 12, np.arange(24) // 2
    truth = {"auroc": stats.norm.cdf(1), "sensitivity": stats.norm.cdf(1)}
    covered, rejected = [], []
    for _ in range(60):
        own = 2 * labels + rng.normal(size=12)[patients] * 1.2
        one, two = (
            scored(labels, stats.norm.cdf((own + rng.normal(size=24) * 0.56**0.5 - 2 + 2**0.5) / 3), patients)
            for _ in range(2)
        )
        estimates, changes = estimate_metrics(one), compare_metrics(one, two)
        covered.append([estimates[name].low <= value <= estimates[name].high for name, value in truth.items()])
        rejected.append(
            [changes[name][1] < 0.05 or not changes[name][0].low <= 0 <= changes[name][0].high for name in truth]
        )
    assert np.mean(covered, 0).min() >= 0.93 and np.mean(rejected, 0).max() <= 0.07


@given(st.integers(0, 10**6))
def test_the_threshold_is_the_best_point_of_the_roc_curve_and_calibration_is_scikit_learns(seed):
    rng, labels = np.random.default_rng(seed), np.arange(40) % 2
    scores = np.round(stats.norm.cdf(rng.normal(labels - 1.0)), 1)
    predictions, (false_rate, true_rate, _) = scored(labels, scores), metrics.roc_curve(labels, scores)
    called = scores > best_threshold(predictions)
    assert called[labels == 1].mean() - called[labels == 0].mean() == pytest.approx(max(true_rate - false_rate))
    curve = calibration(predictions)
    assert curve.brier == pytest.approx(metrics.brier_score_loss(labels, scores))
    low = scores <= np.median(scores)
    assert (curve.bins[0][0], curve.bins[0][1].value) == pytest.approx((scores[low].mean(), labels[low].mean()))


def table(name, classes, scores, folds=(0, 0, 1, 1, 2, 2), **more):
    rows = [
        {"slide_id": n, "fold": fold, "label": classes[n % 2], f"p_{classes[0]}": 1 - p, f"p_{classes[1]}": p}
        | {key: values[n] for key, values in more.items()}
        for n, (p, fold) in enumerate(zip(scores, folds, strict=True))
    ]
    return write_rows(name, rows)


SCORES = [0.5, 0.8, 0.5, 0.7, 0.1, 0.3]


@pytest.mark.parametrize("classes", [("a", "b"), ("-1", "1"), ("-", "+"), ("ER-", "ER+")])
def test_signed_classes_compare_and_a_tie_does_not_follow_the_positive_class(classes):
    path = table("a.csv", classes, SCORES)
    results = [compare(path, path, positive=positive) for positive in (None, classes[0])]
    assert [result["positive_class"] for result in results] == [classes[1], classes[0]]
    assert len({row["accuracy"].value for result in results for row in result["sets"].values()}) == 1


def test_folds_are_paired_only_where_they_are_the_same_and_in_sample_rows_count_nowhere():
    first = table("a.csv", "ab", SCORES)
    assert "auroc_by_fold" in compare(first, first)["tests"]
    assert "auroc_by_fold" not in compare(first, table("b.csv", "ab", SCORES, (0, 0, 1, 2, 1, 2)))["tests"]
    results = compare(first, table("b.csv", "ab", SCORES, in_sample=["no"] * 4 + ["yes"] * 2))
    assert results["in_sample"] == 2 and [row["n"] for row in results["sets"].values()] == [4, 4]

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from histobench.stats import classification

cases = st.tuples(st.integers(0, 2**32 - 1), st.integers(2, 5), st.integers(0, 60), st.booleans())


def draw(seed, n_classes, extra, with_ties):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(n_classes), rng.integers(n_classes, size=extra)])
    logits = rng.normal(size=(len(labels), n_classes)) + (labels[:, None] == np.arange(n_classes))
    return labels, classification.softmax(logits.round() if with_ties else logits)


def by_scikit_learn(labels, probabilities):
    n_classes = probabilities.shape[1]
    binary, truth = n_classes == 2, np.eye(n_classes)[labels]
    decided = probabilities[:, 1] >= 0.5 if binary else probabilities.argmax(axis=1)
    ranked = (labels, probabilities[:, 1]) if binary else (truth, probabilities)
    return {
        "auroc": metrics.roc_auc_score(*ranked),
        "average_precision": metrics.average_precision_score(*ranked),
        "f1": metrics.f1_score(labels, decided, average="binary" if binary else "macro"),
        "accuracy": metrics.accuracy_score(labels, decided),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, decided),
        "brier": metrics.mean_squared_error(truth, probabilities) * (1 if binary else n_classes),
    }


@given(cases)
def test_metrics_equal_scikit_learn(case):
    labels, probabilities = draw(*case)
    assert classification.point_metrics(labels, probabilities) == pytest.approx(by_scikit_learn(labels, probabilities))


@settings(max_examples=15)
@given(cases)
def test_each_metrics_deviations_equal_scikit_learn_without_each_group(case):
    parts = [draw(case[0] + n, case[1], case[2] // 4, case[3]) for n in range(4)]
    labels, probabilities = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    groups = np.repeat([2, 0, 1, 0], [len(part[0]) for part in parts])
    without = [by_scikit_learn(labels[groups != g], probabilities[groups != g]) for g in range(3)]
    for name, figure in classification.metrics(labels, probabilities, groups).items():
        values = np.array([found[name] for found in without])
        assert figure.deviations == pytest.approx((values.mean() - values) * np.sqrt(2 / 3), abs=1e-12)


@given(cases)
def test_per_class_figures_equal_scikit_learn(case):
    labels, probabilities = draw(*case)
    decided = classification.decide(probabilities)
    counts = classification.class_counts(classification.confusion(labels, probabilities))
    for k, rates in enumerate(classification.class_figures(labels, probabilities, np.arange(len(labels)))):
        figures = counts[k] | {name: rate.value for name, rate in rates.items()}
        tn, fp, fn, tp = metrics.confusion_matrix(labels == k, decided == k).ravel()
        tpr, tnr = (metrics.recall_score(labels == k, decided == k, pos_label=side) for side in (True, False))
        expected = {"n": tp + fn, "tp": tp, "fp": fp, "tn": tn, "fn": fn, "tpr": tpr, "tnr": tnr}
        expected |= {"fpr": 1 - tnr, "fnr": 1 - tpr, "f1": metrics.f1_score(labels == k, decided == k)}
        expected["accuracy"] = metrics.accuracy_score(labels == k, decided == k)
        expected["auroc"] = metrics.roc_auc_score(labels == k, probabilities[:, k])
        assert figures == pytest.approx(expected)


@given(st.integers(0, 1000), st.booleans())
def test_calibration_equals_scikit_learn(seed, with_ties):
    labels, probabilities = draw(seed, 2, 80, with_ties)
    stated, observed, counts = classification.calibration(labels, probabilities)
    assert np.allclose((observed, stated), calibration_curve(labels, probabilities[:, 1], n_bins=10))
    assert counts.sum() == len(labels)
    error = classification.calibration_error(labels, probabilities, np.arange(len(labels)) % 7)
    assert error.value == pytest.approx(np.average(np.abs(stated - observed), weights=counts))


@pytest.mark.parametrize("scores", [(98, 99), (-99, -98), (5000, 5001), (-5001, -5000)])
def test_saturation_loses_no_order(scores):
    probabilities = classification.softmax(np.array([[0, scores[0]], [0, scores[1]]], dtype=np.float32))
    assert classification.point_metrics(np.array([0, 1]), probabilities)["auroc"] == 1
    assert classification.point_metrics(np.array([1, 0]), probabilities)["auroc"] == 0


@pytest.mark.parametrize("metric", ["auroc", "f1", "balanced_accuracy", "average_precision"])
@pytest.mark.parametrize("label", [0, 1])
def test_one_class_is_undefined(metric, label):
    assert np.isnan(classification.point_metrics(np.array([label] * 2), np.array([[0.2, 0.8], [0.7, 0.3]]))[metric])


def test_confident_mistakes_are_the_wrong_ones_worst_first():
    positive = np.array([0.6, 0.99, 0.9, 0.2, 0.1])
    labels = np.array([0, 0, 1, 1, 0])
    assert classification.confident_mistakes(labels, np.column_stack([1 - positive, positive])).tolist() == [1, 3, 0]

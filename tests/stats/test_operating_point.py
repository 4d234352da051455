import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve, roc_curve

from histobench import InputError
from histobench.stats.operating_point import checked_rule, choose_operating_point


def overconfident(seed, n=400, share=0.25, decimals=12):
    """Labels, and probabilities whose logits are three times too large and shifted. The classes lie 1.5 SD apart."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < share).astype(int)
    scores = expit(3 * (rng.normal(size=n) + 1.5 * labels) - 5).round(decimals)
    return labels, np.column_stack([1 - scores, scores])


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("seed", range(5))
def test_each_rule_against_scikit_learns_curves(seed, decimals):
    labels, probabilities = overconfident(seed, decimals=decimals)
    fpr, tpr, _ = roc_curve(labels, probabilities[:, 1], drop_intermediate=False)
    precision, recall, _ = precision_recall_curve(labels, probabilities[:, 1])

    def reached(rule):
        called = choose_operating_point(labels, probabilities, rule).apply(probabilities).called
        return called[labels == 1].mean(), 1 - called[labels == 0].mean(), 2 * called @ labels / sum(called + labels)

    assert np.mean(reached("balanced_accuracy")[:2]) >= np.max(tpr + 1 - fpr) / 2 - 0.02
    assert reached("f1")[2] >= np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9)) - 0.02
    for wanted in (0.5, 0.9, 1):
        sensitivity, specificity, _ = reached(f"sensitivity={wanted}")
        assert sensitivity >= wanted and specificity == pytest.approx(1 - fpr[tpr >= wanted].min())
        sensitivity, specificity, _ = reached(f"specificity={wanted}")
        assert specificity >= wanted and sensitivity == pytest.approx(tpr[1 - fpr >= wanted - 1e-12].max())


def test_the_threshold_loses_less_on_new_patches_than_the_very_best_on_validation():
    def truly(threshold):
        cut = (logit(threshold) + 5) / 3
        return (norm.cdf(cut) + norm.sf(cut - 1.5)) / 2

    ours, very_best = [], []
    for seed in range(100):
        labels, probabilities = overconfident(seed)
        fpr, tpr, thresholds = roc_curve(labels, probabilities[:, 1])
        very_best.append(truly(thresholds[np.argmax(tpr - fpr)]))
        ours.append(truly(choose_operating_point(labels, probabilities).threshold))
    assert norm.cdf(0.75) - np.mean(ours) < (norm.cdf(0.75) - np.mean(very_best)) / 3


def test_calibration_is_a_logistic_regression_on_the_logit():
    labels, probabilities = overconfident(0, n=20_000)
    point, logits = choose_operating_point(labels, probabilities), logit(probabilities[:, 1:])
    expected = LogisticRegression(C=1e9).fit(logits, labels).predict_proba(logits)
    assert np.allclose(point.calibrated(probabilities), expected, atol=2e-3)
    assert point.slope == pytest.approx(0.5, abs=0.02)


def test_calibration_of_three_classes_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    given = softmax(4 * logits + [2, 0, -1], axis=1)
    point = choose_operating_point(labels, given)
    assert point.threshold is None
    assert np.allclose(point.calibrated(given), softmax(logits, axis=1), atol=0.02)


@pytest.mark.parametrize("scores", [[0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], [1e-30, 1e-29, 1e-12, 1e-11]])
def test_patches_that_separate_perfectly_are_called_right_and_without_certainty(scores):
    probabilities = np.column_stack([1 - np.array(scores), scores]).astype(float)
    point = choose_operating_point(np.array([0, 0, 1, 1]), probabilities)
    calls = point.apply(probabilities)
    assert calls.called.tolist() == [0, 0, 1, 1] and calls.calibrated.max() < 0.9
    assert point.after_calibration().apply(calls.calibrated).called.tolist() == [0, 0, 1, 1]


def test_calibration_never_reverses_a_model_that_is_worse_than_chance():
    labels, probabilities = overconfident(1)
    assert choose_operating_point(1 - labels, probabilities).slope > 0
    assert choose_operating_point(labels * 0, probabilities) is None


def test_rules_as_people_type_them():
    assert checked_rule(" Balanced Accuracy") == checked_rule("balanced-accuracy") == "balanced_accuracy"
    assert {checked_rule(f"Sensitivity{end}") for end in ("=0.95", ": 95%", " 0,95", "=.950")} == {"sensitivity=0.95"}
    for rule in ("youden", "0.3", "sensitivity", "sensitivity=95", "specificity=0"):
        with pytest.raises(InputError, match="such as sensitivity="):
            checked_rule(rule)

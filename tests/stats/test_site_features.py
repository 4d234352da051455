import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import cosine_distances

from histobench.stats.classification import balanced_accuracy
from histobench.stats.site_features import folds_within_sites, neighbour_pairs, robustness_index, site_from_label


def cohort(seed, by_class=0.0, by_site=0.0):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(np.repeat(np.arange(40), 8))
    labels, sites = (rng.random(320) < 0.25).astype(np.intp), patients % 4
    features = rng.normal(size=(320, 8)) + rng.normal(size=(40, 8))[patients]
    return features + by_class * np.eye(8)[labels] + by_site * np.eye(8)[2 + sites], labels, sites, patients


def index_of(features, labels, sites, patients):
    return robustness_index(neighbour_pairs(features, labels, sites, patients, np.arange(len(labels))), patients)


def test_the_index_equals_a_plain_count_and_may_be_added_up_from_parts():
    features, labels, sites, patients = given = cohort(0, 1, 1)
    counts = np.zeros(2)
    for row, distances in enumerate(cosine_distances(features)):
        for other in [other for other in np.argsort(distances) if patients[other] != patients[row]][:20]:
            same_class, same_site = labels[row] == labels[other], sites[row] == sites[other]
            counts += [same_class and not same_site, same_site and not same_class]
    whole, chance = index_of(*given)
    assert whole.value == pytest.approx(counts[0] / counts.sum())
    parts, again = robustness_index(sum(neighbour_pairs(*given, own) for own in np.split(np.arange(320), 2)), patients)
    assert (parts.estimate(), again) == (whole.estimate(), pytest.approx(chance))


def test_the_index_is_1_for_features_of_the_class_0_for_the_site_and_else_at_its_chance_level():
    assert (index_of(*cohort(0, by_class=30))[0].value, index_of(*cohort(0, by_site=30))[0].value) == (1, 0)
    found = [(figure.estimate(), chance) for figure, chance in (index_of(*cohort(seed)) for seed in range(40))]
    assert np.mean([one.value - chance for one, chance in found]) == pytest.approx(0, abs=0.01)
    assert np.mean([one.low <= chance <= one.high for one, chance in found]) >= 0.9 and found[0][1] > 0.8


def test_folds_keep_a_patient_whole_and_part_those_of_a_site():
    patients = np.repeat(np.arange(24), 3)
    folds = folds_within_sites(patients % 12, patients).reshape(24, 3)
    assert (folds == folds[:, :1]).all() and (folds[:12, 0] != folds[12:, 0]).all()


def test_the_balanced_accuracies():
    _, labels, sites, patients = cohort(1)
    calls = np.where(labels, sites, 0)
    assert balanced_accuracy(sites, calls, patients).value == pytest.approx(balanced_accuracy_score(sites, calls))
    assert site_from_label(sites // 2, sites) == 0.5 and site_from_label(0 * sites, sites) == 0.25


def test_tight_clusters_of_each_class_and_site_still_give_an_index():
    assert index_of(*cohort(0, by_class=60, by_site=30))[0].value > 0.9 > 0.1 > index_of(*cohort(0, 30, 60))[0].value

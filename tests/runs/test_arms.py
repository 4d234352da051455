import pytest

from histobench.leaderboard.entries import name_arms

BASE = {"model": "resnet18", "weights": "none", "recipe": "fast"}


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ([{}, {"lr": 0.1}], ["resnet18, none", "resnet18, none, lr=0.1"]),
        ([{"ema": True}, {"lr": 0.1}], ["resnet18, none, ema=True", "resnet18, none, lr=0.1"]),
        ([{"name": "mine"}, {"name": "mine", "lr": None}], ["mine", "mine, lr=None"]),
        ([{"lr": 0.1}, {"lr": 0.1}], ["resnet18, none"] * 2),
        ([{}, {"weights": "w.pt", "weights_version": 2}], ["resnet18, none", "resnet18, w.pt"]),
    ],
)
def test_a_name_shows_what_sets_a_run_apart_even_if_only_that_run_has_the_setting(changes, names):
    assert name_arms([BASE | change for change in changes]) == names

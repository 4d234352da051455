import pytest

from histobench.classify.config import make_config
from histobench.training.loop import kept_epoch, should_stop


def epochs_run(losses, config):
    history = [{"val_loss": loss} for loss in losses]
    return next(n for n in range(1, len(history) + 1) if should_stop(history[:n], config))


@pytest.mark.parametrize(("recipe", "epochs"), [("champkit", 1 + 20), ("champkit-code", 32 + 20)])
def test_patience_counts_from_the_start_in_the_text_and_from_epoch_31_in_the_code(recipe, epochs):
    assert epochs_run(range(100), make_config(recipe, {})) == epochs


def test_a_gain_starts_the_count_again():
    assert epochs_run([5, 6, 4, 4, 9, 1], make_config("champkit", {"early_stopping_patience": 2})) == 5


@pytest.mark.parametrize(("metric", "epoch"), [("loss", 1), ("auroc", 2), ("last", 3)])
def test_the_kept_epoch(metric, epoch):
    history = [{"val_loss": loss, "val_auroc": auroc} for loss, auroc in ((0.3, 0.8), (0.4, 0.9), (0.5, 0.9))]
    assert kept_epoch(history, make_config("fast", {"eval_metric": metric})) == epoch

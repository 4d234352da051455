import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.utils.class_weight import compute_class_weight

from histobench import InputError, export_model, train
from histobench.classify.balance import balanced_sample, class_weights

pytestmark = pytest.mark.usefixtures("without_pages")


def test_weights_are_scikit_learns_and_a_sample_uses_every_rare_patch_alike():
    labels = np.repeat([0, 1, 2], [80, 15, 4])
    assert np.allclose(class_weights(labels, 3), compute_class_weight("balanced", classes=np.arange(3), y=labels))
    drawn = balanced_sample(np.arange(99), labels, np.random.default_rng(0))
    assert np.bincount(labels[drawn]).tolist() == [33, 33, 33]
    times = np.bincount(drawn)
    assert (times[:80].max(), set(times[80:95]), set(times[95:])) == (1, {2, 3}, {8, 9})


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    """A fifth of the patches are of the class b, and nothing in their pixels says which."""
    folder, rng = tmp_path_factory.mktemp("blank"), np.random.default_rng(0)
    pixels = np.full((100, 32, 32, 3), 150, np.uint8)
    pixels[:, 0, 0] = rng.integers(140, 160, (100, 3))
    np.save(folder / "p.npy", pixels)
    rows = {"path": [f"p.npy#{i}" for i in range(100)], "label": list("aaaab") * 20, "split": ["train"] * 80}
    pd.DataFrame(rows | {"split": rows["split"] + ["val"] * 20}).to_csv(folder / "patches.csv", index=False)
    return folder / "patches.csv"


TUNED = {"model": "test_vit", "model_args": {"depth": 1}, "batch_size": 80, "epochs": 25, "lr": 0.01, "test_views": 1}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (TUNED | {"balance": "none"}, 0.2),
        (TUNED | {"balance": "weights"}, 0.5),
        (TUNED | {"balance": "weights", "mixup": 0.2}, 0.5),
        (TUNED | {"balance": "sampling"}, 0.5),
        ({"recipe": "probe", "model": "test_resnet", "penalties": [1000]}, 0.2),
        ({"recipe": "probe", "model": "test_resnet", "penalties": [1000], "balance": "weights"}, 0.5),
    ],
)
def test_with_nothing_to_learn_a_balanced_model_says_a_half_and_is_calibrated_back(blank, tmp_path, settings, expected):
    rows = train(blank, tmp_path, weights="none", img_size=32, **settings).predictions()
    assert rows["prob_b"].mean() == pytest.approx(expected, abs=0.06)
    assert rows["calibrated_b"].mean() == pytest.approx(0.2, abs=0.03)


def test_lora_moves_only_linear_weights_by_a_low_rank_and_stores_the_plain_model(patches, tmp_path):
    before = timm.create_model("test_vit", depth=2, num_classes=2).state_dict()
    save_file(before, tmp_path / "w.safetensors")
    model = {"model": "test_vit", "model_args": {"depth": 2}, "weights": tmp_path / "w.safetensors"}
    run = train(patches, tmp_path / "run", recipe="lora", lora_rank=2, epochs=6, lr=0.01, batch_size=8, **model)
    after = load_file(run.path / "model.safetensors")
    assert after.keys() == before.keys()
    del before["pos_embed"]  # resampled for the patches' size
    moved = {name: after[name] - before[name] for name in before if not torch.equal(after[name], before[name])}
    layers = [f"blocks.{i}.{name}.weight" for i in (0, 1) for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")]
    assert set(moved) == {*layers, "head.weight", "head.bias"}
    assert all(torch.linalg.matrix_rank(moved[name], rtol=1e-3) == 2 for name in layers)
    rows, curve = run.predictions(), pd.read_csv(run.path / "history.csv")
    assert run.test.auroc.value > 0.9 and curve["val_auroc"].iloc[-1] == pytest.approx(run.val.auroc.value, abs=0.05)
    again = run.predict([Image.open(patches / name) for name in rows["id"]])
    assert np.allclose(again["prob_tumour"], rows["prob_tumour"], atol=1e-5)
    assert export_model(run, tmp_path / "onnx", to="onnx").difference < 1e-4


def test_lora_on_a_network_without_linear_layers_is_refused(patches, tmp_path):
    with pytest.raises(InputError, match="Choose a transformer"):
        train(patches, tmp_path, recipe="lora", model="test_resnet", weights="none")

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file
from scipy import ndimage
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops import box_iou

from histobench import InputError, LabelSet
from histobench.detect.config import DetectorConfig, make_config
from histobench.detect.model import anchors_for, build_detector, corners, decode, encode, retina_loss
from histobench.detect.pictures import Picture
from histobench.detect.task import Crops, Sites, crop, mosaic
from histobench.detect.threshold import best_threshold
from histobench.training.augment import VIEWS, orient, orient_back

TUPAC = make_config("tupac", {"weights": "none"})


def test_tupac_is_the_papers_network():
    model = build_detector(TUPAC)
    logits, offsets = model(torch.zeros(1, 512, 512, 3))
    assert (logits.shape, offsets.shape) == ((1, 32, 32, 4), (1, 32, 32, 4, 4))
    assert model.backbone.feature_info.module_name() == ["layer3", "layer4"]
    assert anchors_for(logits, TUPAC)[1, 2].tolist() == [
        pytest.approx([40, 24, s, s]) for s in (38.4, 44.8, 51.2, 57.6)
    ]
    assert not any("Norm" in type(layer).__name__ for layer in [*model.merge, *model.class_head, *model.box_head])


@pytest.mark.parametrize(
    ("model", "arguments"),
    [("test_convnext", {}), ("test_efficientnet", {}), ("test_byobnet", {}), ("test_vit", {"dynamic_img_size": True})],
)
def test_any_backbone_with_feature_maps_serves_with_its_own_weights(tmp_path, model, arguments):
    source = timm.create_model(model, **arguments).state_dict()
    save_file(source, tmp_path / "w.safetensors")
    settings = {"model": model, "model_args": arguments, "weights": str(tmp_path / "w.safetensors")}
    built = build_detector(make_config("fast", settings))
    assert built(torch.zeros(2, 64, 128, 3))[0].shape == (2, 8, 16, 1)
    first = next(tensor for tensor in built.backbone.parameters() if tensor.ndim == 4)
    assert any(torch.equal(first, tensor) for tensor in source.values())


def test_a_backbone_of_one_size_is_refused():
    with pytest.raises(InputError, match="dynamic_img_size"):
        build_detector(make_config("fast", {"model": "vit_tiny_patch16_224", "weights": "none"}))


def test_the_class_loss_equals_torchvisions_retinanet():
    torch.manual_seed(0)
    logits, boxes = torch.randn(1, 8, 8, 4), torch.tensor([[[40.0, 44, 50, 50], [100, 70, 50, 50], [0, 0, 0, 0]]])
    anchors = anchors_for(logits, TUPAC).reshape(-1, 4)
    best, nearest = box_iou(corners(boxes[0, :2]), corners(anchors)).max(dim=0)
    matched = torch.where(best > 0.5, nearest, torch.where(best < 0.4, -1, -2))
    targets = [{"labels": torch.zeros(2, dtype=torch.long)}]
    head = RetinaNetHead(1, 4, 1).classification_head
    expected = head.compute_loss(targets, {"cls_logits": logits.reshape(1, -1, 1)}, [matched])
    perfect = encode(boxes[0, nearest], anchors).reshape(1, 8, 8, 4, 4)
    config = TUPAC.model_copy(update={"focal_alpha": 0.25})  # torchvision's is fixed
    assert retina_loss(logits, perfect, boxes, config).item() == pytest.approx(expected.item(), rel=1e-5)
    assert retina_loss(logits, perfect + 1, boxes, config) > expected + 0.9
    torch.testing.assert_close(decode(perfect.reshape(-1, 4), anchors), boxes[0, nearest])


def test_a_batch_without_any_cell_has_a_background_loss():
    logits = torch.zeros(2, 4, 4, 4, requires_grad=True)
    loss = retina_loss(logits, torch.ones(2, 4, 4, 4, 4), torch.zeros(2, 1, 4), TUPAC)
    assert loss.item() == pytest.approx(128 * 0.25 * 0.5**2 * np.log(2))
    assert (torch.autograd.grad(loss, logits)[0] > 0).all()


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_can_be_undone(view):
    maps = torch.rand(1, 3, 5, 2)
    assert torch.equal(orient_back(orient(maps, view), view), maps)


@pytest.fixture(scope="module")
def dot(tmp_path_factory):
    pixels = np.full((400, 600, 3), 200, np.uint8)
    pixels[194:206, 294:306] = 0
    Image.fromarray(pixels).save(file := tmp_path_factory.mktemp("dot") / "dot.png")
    return file


@given(st.integers(0, 1000))
def test_a_box_follows_its_cell_through_resampling_turns_and_zoom(dot, seed):
    config, rng = make_config("fast", {"blur_px": 0, "crop_px": 128}), np.random.default_rng(seed)
    picture = Picture(dot, 0.25, config)
    cell = np.array([[300, 200]]) / picture.downsample
    pixels, boxes = crop(picture, cell[0] + rng.uniform(-20, 20, 2), cell, rng, config)
    centre = ndimage.center_of_mass((180.0 - pixels[..., 0]).clip(min=0))  # not the white beyond the image
    assert np.add(centre[::-1], 0.5) == pytest.approx(boxes[0, :2], abs=0.3)


def test_crops_are_taken_at_cells_hard_negatives_and_anywhere_in_the_papers_shares(dot):
    labels = LabelSet.build({"image": "a", "x": [50, 500], "y": [60, 300], "label": ["mitosis", "hard-negative"]})
    config, rng = TUPAC.model_copy(update={"jitter_px": 0}), np.random.default_rng(0)
    sites = Sites(labels, "mitosis", {"a": Picture(dot, None, config)})
    x = np.array([sites.draw(rng, config)[1][0] for _ in range(3000)])
    assert [np.mean(x == 50), np.mean(x == 500)] == pytest.approx([0.5, 0.4], abs=0.03)


@given(st.integers(0, 1000))
def test_the_threshold_has_the_best_f1(seed):
    rng = np.random.default_rng(seed)
    hit, scores = rng.random(30) < 0.5, rng.random(30)
    found = LabelSet.build({"image": "a", "x": np.arange(30) * 100, "y": 0, "score": scores})
    cells = LabelSet.build({"image": "a", "x": [*np.flatnonzero(hit) * 100, -500], "y": 0})
    f1 = {
        t / 100: 2 * (hit & (scores > t / 100)).sum() / ((scores > t / 100).sum() + hit.sum() + 1)
        for t in range(30, 99)
    }
    threshold, best = best_threshold(found, cells, TUPAC)
    assert best == pytest.approx(max(f1.values())) == f1[threshold]


def test_the_manual_explains_every_setting(request):
    pages = ("reference/recipes.md", "guides/detection.md")
    manual = "".join((request.config.rootpath / "docs" / page).read_text() for page in pages)
    assert not {name for name in set(DetectorConfig.model_fields) - {"data", "labels"} if f"`{name}`" not in manual}


@pytest.mark.parametrize("n", [6, 7, 32])
def test_a_mosaic_keeps_each_box_on_its_cell(n):
    images, boxes = torch.zeros(n, 32, 32, 3), torch.tensor([[[5.0, 20, 9, 9], [-2, 20, 9, 9]]] * n)
    images[:, 20, 5, 0] = torch.arange(1, n + 1)
    (image,), (moved,) = mosaic(images, boxes)
    x, y = moved[moved[:, 2] > 0, :2].long().T
    assert image[y, x, 0].tolist() == list(range(1, n + 1))


@pytest.mark.parametrize(
    ("batch_size", "processes", "in_8_steps"),
    [(32, 1, 32), (32, 2, 32), (32, 8, 32), (32, 32, 32), (64, 2, 32), (4, 1, 4)],
)
def test_glass_is_the_same_share_of_the_batch_on_any_number_of_processes(tmp_path, batch_size, processes, in_8_steps):
    Image.fromarray(np.random.default_rng(0).integers(200, size=(64, 64, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    config = make_config("fast", {"batch_size": batch_size, "crop_px": 32})
    labels = LabelSet.build({"image": "a", "x": [30], "y": [30], "label": "mitosis"})
    sites = Sites(labels, "mitosis", {"a": Picture(tmp_path / "a.png", 0.45, config)})
    batches = [Crops(sites, config, batch_size // processes, (0, 0, rank)) for rank in range(processes)]
    crops = torch.cat([of_rank[step][0] for of_rank in batches for step in range(8)]).flatten(1, 2)
    assert (crops == crops[:, :1]).flatten(1).all(dim=1).sum() == in_8_steps

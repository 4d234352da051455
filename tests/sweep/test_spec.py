import pytest

from histobench import InputError, plan_sweep

WANDB_GRID = """
program: train.py
method: grid
metric: {name: eval_loss, goal: minimize}
command: ["${env}", python, "${program}", "${args_no_boolean_flags}", --amp, --scale, 0.5, 1.0]
parameters:
  data-dir: {value: data/task3_msi_crc_ffpe/images}
  train-split: {value: train}
  val-split: {value: val}
  num-classes: {value: 2}
  log-wandb: {value: true}
  model: {values: [resnet18, resnet18_ciga_ssl, resnet50, vit_small_r26_s32_224]}
  pretrained: {values: [true, false]}
  opt: {value: adamw}
  warmup-lr: {value: 1e-6}
  mean: {value: [0.5, 0.5, 0.4]}
"""


@pytest.fixture
def plan(tmp_path):
    def planned(text, **options):
        (tmp_path / "sweep.yaml").write_text(text)
        return plan_sweep(tmp_path / "sweep.yaml", **options)

    return planned


def test_champkit_is_the_papers_42_runs(cli):
    runs = cli("sweep", "champkit", "--dry-run", "--json").json["runs"]
    vit = "vit_small_r26_s32_224.augreg_in21k_ft_in1k"
    pairs = {
        (model, weights) for model in ("resnet18.tv_in1k", "resnet50.a1_in1k", vit) for weights in ("none", "imagenet")
    }
    assert {(run["model"], run["weights"]) for run in runs} == pairs | {("resnet18.tv_in1k", "ssl-ciga")}
    assert len(runs) == len({(run["dataset"], run["arm"]) for run in runs}) == 42
    assert {(run["recipe"], run["seed"], run["settings"]["paper_split"]) for run in runs} == {
        ("champkit-code", 42, True)
    }
    assert "It leaks patients" in cli("sweep", "champkit", "--dry-run").out
    assert len(plan_sweep("champkit-seeds")) == 210


@pytest.mark.parametrize("first", [0, 1])
def test_shards_hold_each_run_once(first):
    shards = [str(run) for index in range(first, first + 5) for run in plan_sweep("champkit", shard=f"{index}/5")]
    assert sorted(shards) == sorted(map(str, plan_sweep("champkit")))


@pytest.mark.parametrize("shard", ["3/2", "0/0", "1", "-1/2", "a/b"])
def test_a_bad_shard(shard):
    with pytest.raises(InputError, match="I/N"):
        plan_sweep("champkit", shard=shard)


def test_lists_are_axes_and_the_names_say_what_differs(plan):
    runs = plan("Datasets: [a, b]\nseeds: [0, 1]\nlr: [1e-3, 1e-4]\nscale: [0.5, 1]\nbatch-size: 16")
    assert len(runs) == 8 and {run.config.scale for run in runs} == {(0.5, 1)}
    assert {run.arm for run in runs} == {"resnet18, imagenet, lr=0.001", "resnet18, imagenet, lr=0.0001"}


def test_an_option_applies_to_the_recipes_that_have_it(plan):
    runs = plan("datasets: [a]\nrecipe: [fast, probe]\nepochs: [1, 2]")
    assert [getattr(run.config, "epochs", None) for run in runs] == [1, 2, None]


def test_a_dataset_has_its_own_options_under_the_same_arm(plan):
    first, second = plan("datasets: [a, {data: b, name: big, epochs: 1}]\nepochs: 9")
    assert (first.config.epochs, second.config.epochs, second.dataset) == (9, 1, "big")
    assert (first.arm, first.arm_settings) == (second.arm, second.arm_settings)


def test_paths_are_relative_to_the_spec(plan, tmp_path):
    for name in ("x/data", "y/data"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "w.pth").touch()
    (tmp_path / "mine.yaml").write_text("lr: 0.5")
    runs = plan("datasets: [x/data, y/data]\nweights: w.pth\nrecipe: mine.yaml")
    assert [(run.dataset, run.config.data) for run in runs] == [(n, str(tmp_path / n)) for n in ("x/data", "y/data")]
    assert (runs[0].config.weights, runs[0].config.lr) == (str(tmp_path / "w.pth"), 0.5)


def test_settings_on_the_command_line_win(cli):
    runs = cli(
        "sweep",
        "champkit",
        "--dry-run",
        "--json",
        "--only",
        "pcam,tils",
        "--set",
        "weights=none",
        "--set",
        "seeds=[1,2]",
    )
    assert len(runs.json["runs"]) == 2 * 3 * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models: [resnet18]", "needs datasets"),
        ("datasets: []", "is empty"),
        ("datasets: [a]\nepoch: 3", "Did you mean epochs"),
        ("datasets: [a]\nlr: [0.1, -1]", "lr cannot be -1"),
        ("datasets: [a]\nmodels: [resnet18, resnet19]", "no model resnet19"),
        ("datasets: [a]\nmodels: [{recipe: probe, epochs: 2}]", "not a setting of the recipe probe"),
        ("datasets: [a]\nseeds: 3", "List them"),
        ("datasets: [a]\nseed: 1\nseeds: [2]", "mean the same"),
        ("datasets: [{data: a, lr: 0.1}]\nlr: [0.2, 0.3]", "cannot set lr"),
        ("datasets: [a]\npositive: [x, y]", "changes the data"),
        ("datasets: [a, {data: a, positive: x}]", "Give each its own name"),
        ("datasets: [[a, b]]", "A dataset is a task name"),
        (f"datasets: [a]\nseeds: {list(range(999))}\nepochs: {list(range(1, 999))}", "the limit is 10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_spec_names_its_fault(plan, text, message):
    with pytest.raises(InputError, match=message):
        plan(text)


def test_a_wandb_grid_gives_champkits_seven_runs(plan):
    runs = plan(WANDB_GRID)
    assert len(runs) == 7
    assert [(run.config.model, run.config.weights) for run in runs[:3]] == [
        ("resnet18.tv_in1k", "imagenet"),
        ("resnet18.tv_in1k", "none"),
        ("resnet18", "ssl-ciga"),
    ]
    config = runs[0].config
    assert (config.data, config.paper_split, config.wandb) == ("msi-crc-ffpe", True, False)
    assert (config.warmup_lr, config.amp, config.scale, config.mean) == (1e-6, True, (0.5, 1), (0.5, 0.5, 0.4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("opt:", "aug-splits:", "does not support: aug-splits"),
        ("opt:", "weights:", "weights is no option of ChampKit"),
        ("--amp", "--jsd-loss", "does not support: jsd-loss"),
        ("method: grid", "method: bayes", "bayes"),
        ("{value: adamw}", "{min: 0, max: 1}", "opt needs either value or values"),
        ("program:", "early_terminate:", "early_terminate"),
    ],
)
def test_what_a_wandb_grid_cannot_have_is_refused_by_name(plan, old, new, message):
    with pytest.raises(InputError, match=message):
        plan(WANDB_GRID.replace(old, new))


def test_another_model_keeps_each_entrys_other_settings(plan):
    runs = plan("datasets: [a]\nmodels: [{model: resnet18, weights: none}, resnet50]", model="resnet34")
    assert [run.arm for run in runs] == ["resnet34, none", "resnet34, imagenet"]


def test_a_users_own_model_has_no_imagenet_weights(plan, stalling_model):
    runs = plan(f"datasets: [a]\nmodel: {stalling_model}\nweights: [none, imagenet, pretrained]")
    assert [run.config.weights for run in runs] == ["none", "pretrained"]


def test_a_datasets_option_applies_to_the_recipes_that_have_it(plan):
    runs = plan("datasets: [{data: a, epochs: 1}]\nrecipe: [fast, probe]")
    assert [(run.dataset, getattr(run.config, "epochs", None)) for run in runs] == [("a", 1), ("a", None)]

"""Each fast path against a plain twin. Training amplifies rounding, so twins run in float64."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from bench import Refused, machine
from bench.machine import free_memory
from bench.study import Recipe
from bench.study.presets import complete
from bench.training import group
from bench.training.backbones import create_backbone
from bench.training.device import Clock, seeded
from bench.training.job import Images, RunFailed, Silence, TrainJob
from bench.training.loop import batch_sizes, fit, predict
from bench.training.memory import MemoryBudget
from bench.training.network import Network, checked_network
from bench.training.preprocess import Preprocess, turn
from bench.training.selection import choose_device
from bench.training.store import Activations
from bench.training.trainer import Trainer

CPU = torch.device("cpu")
DEVICES = ["cpu", *["cuda:0"] * torch.cuda.is_available()]
PIXELS = np.random.default_rng(0).integers(0, 256, (7, 32, 32, 3), np.uint8) // np.array([1, 2, 3], np.uint8)
LABELS = torch.tensor([0, 1, 2, 0, 0, 0, 1])


def recipe(**settings):
    tiny = {"architecture": "test_resnet", "weights": "random", "resolution": 32, "epochs": 3, "batch_size": 16}
    return complete(Recipe(**{"preset": "mahbod2020", **tiny, **settings}))


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def plain_view(pixels, view, config):
    image = pixels / 255
    means = image.mean((0, 1))
    image = (np.clip(image * means.mean() / means, 0, 1) - config["mean"]) / config["std"]
    image = np.fliplr(image) if view % 2 else image
    image = np.flipud(image) if view // 2 % 2 else image
    return torch.tensor((image.transpose(1, 0, 2) if view >= 4 else image).copy()).permute(2, 0, 1)


def plain_twin(backbone, head, optimiser_name, class_weights):
    """The paper's recipe, written the obvious way."""
    frozen = [backbone.conv1, backbone.bn1, backbone.layer1, backbone.layer2]
    for module in frozen:
        module.requires_grad_(False)
    views = torch.stack([plain_view(image, view, backbone.pretrained_cfg) for image in PIXELS for view in range(8)])
    labels, model = LABELS.repeat_interleave(8), nn.Sequential(backbone, head)
    rate = 1e-3 if optimiser_name == "sgdm" else 1e-4
    groups = [
        {"params": [p for p in backbone.parameters() if p.requires_grad]},
        {"params": head.parameters(), "lr": 10 * rate},
    ]
    kind, options = {
        "sgdm": (torch.optim.SGD, {"momentum": 0.9}),
        "rmsprop": (torch.optim.RMSprop, {"alpha": 0.9}),
        "adam": (torch.optim.Adam, {}),
    }[optimiser_name]
    optimiser = kind(groups, lr=rate, weight_decay=1e-4, **options)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [1, 2], 0.1)
    generator = torch.Generator().manual_seed(5)
    for _ in range(3):
        model.train()
        for module in frozen:
            module.eval()
        for batch in torch.randperm(len(views), generator=generator).split(16):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(views[batch]), labels[batch], class_weights).backward()
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        return model.eval()(views).softmax(1).view(len(PIXELS), 8, -1).mean(1).numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("optimiser", "balance", "rows"),
    [
        ("sgdm", "none", (0, 56, 0)),
        ("rmsprop", "none", (56, 0, 0)),
        ("adam", "none", (0, 56, 0)),
        ("adam", "none", (9, 13, 11)),
        ("adam", "none", (0, 0, 56)),
        ("sgdm", "weighted-loss", (0, 0, 0)),
    ],
)
def test_training_from_the_store_equals_the_plain_twin(float64, tmp_path, device, optimiser, balance, rows):
    device, original = torch.device(device), timm.create_model("test_resnet")
    for name, parameter in original.named_parameters():
        if "bn" in name:  # timm starts a block's last scale at 0, which would hide its layers
            nn.init.uniform_(parameter, 0.5, 1)
    safetensors.torch.save_file(original.state_dict(), tmp_path / "start.safetensors")
    settings = recipe(
        weights=str(tmp_path / "start.safetensors"), freeze="layer2", optimiser=optimiser, balance=balance
    )
    network = Network(settings)
    model = network.trainable(settings, 3, 0)
    original.reset_classifier(0)
    weights = torch.tensor([7 / 12, 7 / 6, 7 / 3]) if balance != "none" else None
    expected = plain_twin(original, copy.deepcopy(model.head), optimiser, weights)

    frozen_before = copy.deepcopy(network.frozen.state_dict())
    store = Activations(network.frozen.to(device), PIXELS, 8, torch.float64, device)
    store.fill(MemoryBudget(*(count * 8 * network.profile.activation_values for count in rows)))
    untrained = predict(model.to(device), store, torch.arange(7))
    curves = list(
        fit(model, store, torch.arange(7), LABELS, settings, seed=5, dtype=torch.float64, clock=Clock(device))
    )

    assert store.stored_rows == sum(rows)
    assert np.abs(untrained - expected).max() > 1e-3
    np.testing.assert_allclose(predict(model, store, torch.arange(7)), expected, atol=1e-8, rtol=0)
    assert [epoch["epoch_learning_rate"] / settings.learning_rate for epoch in curves] == pytest.approx([1, 0.1, 0.01])
    assert all(torch.equal(value.cpu(), frozen_before[name]) for name, value in network.frozen.state_dict().items())


@pytest.mark.parametrize(
    ("architecture", "resolution", "point"),
    [
        ("resnet18", 32, "layer2"),
        ("densenet121", 32, "features.transition3"),
        ("convnext_atto", 32, "stages.2"),
        ("test_efficientnet", 32, "blocks.3"),
        ("test_vit", 40, "blocks.4"),
        ("eva02_tiny_patch14_224", 32, "blocks.8"),
        ("xcit_nano_12_p16_224", 32, "blocks.8"),
        ("pit_ti_224", 64, "all"),
    ],
)
def test_the_cut_keeps_the_output(architecture, resolution, point):
    settings = recipe(architecture=architecture, resolution=resolution)
    network, pixels = Network(settings), torch.randint(0, 256, (3, resolution, resolution, 3), dtype=torch.uint8)
    with seeded(0, CPU):
        whole = create_backbone(settings)[0].eval()
    assert network.frozen_through == point
    torch.testing.assert_close(
        network.trunk(network.frozen(pixels)), whole(network.frozen[0](pixels)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "resnet81"}, 'did you mean "resnet18"'),
        ({"architecture": "resnet18.tv"}, 'did you mean "resnet18.tv_in1k"'),
        ({"architecture": "densenet121", "resolution": 16}, "29 px works"),
        ({"freeze": "layer9"}, 'no module "layer9"'),
        ({"freeze": "layer2.0.conv1"}, "more than one tensor crosses"),
        ({"weights": __file__}, "is not a checkpoint"),
        ({"architecture": "test_vit2", "weights": "pretrained"}, "give a local file as recipe.weights"),
    ],
)
def test_impossible_networks_are_refused(settings, message):
    with pytest.raises(Refused, match=message):
        checked_network(recipe(**settings))


def test_the_modern_recipe_equals_torchs_own_parts(float64):
    settings = recipe(preset="modern", freeze="3", epochs=5, label_smoothing=0.1)
    network = Network(settings)
    model = network.trainable(settings, 3, 0)
    twin, store = copy.deepcopy(model), Activations(network.frozen, PIXELS, 8, torch.float64, CPU)
    list(fit(model, store, torch.arange(7), LABELS, settings, seed=5, dtype=torch.float64, clock=Clock(CPU)))

    groups = [{"params": twin.trunk.parameters()}, {"params": twin.head.parameters(), "lr": 2e-3}]
    optimiser, generator = torch.optim.AdamW(groups, 2e-4, weight_decay=0.05), torch.Generator().manual_seed(5)
    factors = [0.25, 0.75, *((1 + np.cos(np.pi * (np.arange(19) + 0.5) / 18)) / 2)]  # at the middles of 20 steps
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, factors.__getitem__)
    for batch in (batch for _ in range(5) for batch in torch.randperm(56, generator=generator).split(16)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(twin.train()(store.take(batch)), LABELS[batch // 8], label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()
    assert network.frozen_through == "layer2"
    np.testing.assert_allclose(*(predict(each, store, torch.arange(7)) for each in (model, twin)), atol=1e-8, rtol=0)


def test_an_absent_device_is_refused():
    with pytest.raises(Refused, match="no device"):
        choose_device("cuda:99")


def test_the_eight_views_are_the_squares_symmetries():
    views = turn(torch.tensor(PIXELS[:1]).expand(8, -1, -1, -1), torch.arange(8)).numpy()
    expected = {np.rot90(side, turns).tobytes() for side in (PIXELS[0], np.fliplr(PIXELS[0])) for turns in range(4)}
    assert {view.tobytes() for view in views} == expected and (views[0] == PIXELS[0]).all()


@pytest.mark.parametrize(("name", "power"), [("grey-world", 1), ("shades-of-grey", 6)])
def test_colour_constancy_greys_the_light(name, power):
    preprocess = Preprocess(name, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), 0)
    light = (preprocess(torch.tensor(PIXELS)) ** power).mean((2, 3)) ** (1 / power)
    before = ((torch.tensor(PIXELS) / 255) ** power).mean((1, 2)) ** (1 / power)
    torch.testing.assert_close(light, before.mean(1, keepdim=True).expand(-1, 3))
    assert not preprocess(torch.zeros(1, 8, 8, 3, dtype=torch.uint8)).any()


def test_no_batch_holds_one_image():
    for rows in range(2, 70):
        assert sum(batch_sizes(rows, 8)) == rows and min(batch_sizes(rows, 8)) > 1


def test_balanced_sampling_evens_the_classes():
    settings, drawn = recipe(balance="sampling", epochs=12, freeze="all"), []
    network = Network(settings)
    store = Activations(network.frozen, PIXELS, 8, torch.float32, CPU)
    take = store.take
    store.take = lambda rows, generator: drawn.append(LABELS[rows // 8]) or take(rows)
    list(
        fit(
            network.trainable(settings, 3, 0),
            store,
            torch.arange(7),
            LABELS,
            settings,
            seed=0,
            dtype=torch.float32,
            clock=Clock(CPU),
        )
    )
    assert (torch.cat(drawn).bincount() / (12 * 56)).tolist() == pytest.approx([1 / 3] * 3, abs=0.06)


class Given:
    def pixels(self, split, square):
        return PIXELS


def train(trainer, **settings):
    everything = Images("train", np.arange(7))
    return trainer.run(TrainJob(recipe(**settings), 0, 3, everything, LABELS.numpy(), {"test": everything}), Silence())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bit_training_stays_near_float32(device, precision):
    trainer = Trainer(Given(), torch.device(device))
    exact, rounded = (train(trainer, precision=name, epochs=1) for name in ("float32", precision))
    assert rounded.provenance["precision"] == precision and rounded.probabilities["test"].dtype == np.float32
    assert 0 < np.abs(exact.probabilities["test"] - rounded.probabilities["test"]).max() < 0.03


def test_a_group_computes_its_frozen_layers_once(monkeypatch):
    rows, compute = [], Activations._compute
    monkeypatch.setattr(
        Activations, "_compute", lambda self, some, *rest: rows.append(len(some)) or compute(self, some)
    )
    trainer = Trainer(Given(), CPU)
    for optimiser in ("sgdm", "rmsprop", "adam"):
        train(trainer, optimiser=optimiser, precision="float32")
    assert sum(rows) == 7 * 8 + 1  # one more row finds the shape


def test_an_outcome_can_be_passed_on_without_torch():
    letter = pickle.dumps(train(Trainer(Given(), CPU), epochs=1))
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], input=letter).strip() == b"False"


def test_a_step_that_cannot_fit_fails_the_run_not_the_process(monkeypatch):
    monkeypatch.setattr(group, "free_on", lambda device: 1000)
    with pytest.raises(RunFailed, match="out of memory: a step needs"):
        train(Trainer(Given(), CPU))


def test_a_containers_memory_limit_counts(tmp_path):
    for name, text in {"memory.max": "5000", "memory.current": "3000", "memory.stat": "inactive_file 1000"}.items():
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == 3000


def test_decoding_in_the_middle_of_training_leaves_the_allocator_tuned(monkeypatch):
    mapped = []
    monkeypatch.setattr(machine, "_tune_allocator", lambda mapped_blocks, bytes_kept: mapped.append(mapped_blocks))
    with machine.reusing_memory():
        with machine.reusing_memory():
            pass
        assert mapped[-1] == 0
    assert mapped[-1] > 0

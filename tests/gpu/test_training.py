"""The CUDA path against the CPU: on a card where there is one, and otherwise on the stand-in."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from bench.training.device import arithmetic, training_dtype
from bench.training.job import TRAINING, Images
from bench.training.memory import MemoryBudget
from bench.training.methods import Timing, finetune, runner_of
from bench.training.network import Network
from bench.training.optimisers import OPTIMISERS
from bench.training.trainer import Trainer
from tests.gpu.jobs import CPU, CUDA, FISHER, Record, Tinted, gap, job, run
from tests.gpu.stand_in import stand_in

# Training amplifies rounding, most of all under Adam, whose first steps follow each gradient's sign.
TOLERANCES = {"float32": 2e-3, "bfloat16": 0.03, "float16": 0.02}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_training_agrees_with_the_cpu(gpu, optimiser, precision):
    outcome = run(job(optimiser=optimiser, precision=precision))
    assert outcome.provenance["precision"] == precision and outcome.measurements["stored_fraction"] == 1
    assert gap(outcome, run(job(optimiser=optimiser, precision="float32"), CPU)) < TOLERANCES[precision]


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "modern", "architecture": "test_convnext", "label_smoothing": 0.1, "balance": "weighted-loss"},
        {"preset": "modern", "architecture": "test_vit", "balance": "sampling"},
        {"preset": "pan2018"},
        {"head_epochs": 2, "augmentation": "random-affine"},
        {"head_epochs": 1, "freeze": "all"},
    ],
)
def test_other_recipes_agree_with_the_cpu(gpu, settings):
    assert gap(run(job(**settings)), run(job(**settings, precision="float32"), CPU)) < TOLERANCES["bfloat16"]


@pytest.mark.parametrize(
    ("settings", "stored_bytes"),
    [
        *(({"optimiser": name, "precision": "float16"}, None) for name in OPTIMISERS),
        ({"precision": "bfloat16", "balance": "weighted-loss", "dropout": 0.5, "head_epochs": 1}, None),
        ({"precision": "float32", "augmentation": "random-crop", "batch_size": 3}, None),
        ({"freeze": "none", "augmentation": "random-affine", "batch_size": 3}, None),
        ({}, 10_000),  # a batch then has rows from the device, from the host and from the frozen layers
    ],
)
def test_a_step_never_waits_for_the_device(gpu, monkeypatch, settings, stored_bytes):
    class Waits(Record):
        def advance(self, phase, fraction):
            if phase == TRAINING:
                by_epoch.setdefault(len(self.curves), []).append(gpu.waits)

    if stored_bytes:
        monkeypatch.setattr(MemoryBudget, "measure", lambda *_: MemoryBudget(stored_bytes, stored_bytes))
    by_epoch = {}
    outcome = run(job(**{"batch_size": 24, **settings}), events=Waits())
    assert [(len(waits), len(set(waits))) for waits in by_epoch.values()] == [(4, 1)] * len(by_epoch)
    assert by_epoch[1][0] > by_epoch[0][0]  # the count does see an epoch's end
    assert not stored_bytes or 0 < outcome.measurements["stored_fraction"] < 1


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("device", [CUDA, CPU], ids=str)
def test_float16_may_skip_its_first_steps(gpu, monkeypatch, optimiser, device):
    scalers, real = [], torch.amp.GradScaler

    def overflowing(*args, **options):
        scalers.append(real(*args, **options, init_scale=2.0**22))
        return scalers[-1]

    monkeypatch.setattr(torch.amp, "GradScaler", overflowing)
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))
    settings = {"optimiser": optimiser, "precision": "float16", "freeze": "all", "epochs": 6, "lr_drops": []}
    run(job(**settings), device, events := Record())
    assert scalers[0].get_scale() < 2**22
    assert events.curves[-1]["epoch_train_loss"] < events.curves[0]["epoch_train_loss"]


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_run_resumes_to_the_same_result_and_may_move_to_the_cpu(gpu, monkeypatch, precision):
    monkeypatch.setattr(finetune, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    whole = job(precision=precision, dropout=0.5, head_epochs=1, epochs=2)
    calm = run(whole, events=(events := Record()))
    for done, checkpoint in enumerate(events.checkpoints, 1):
        assert gap(run(replace(whole, checkpoint=checkpoint), events=(rest := Record())), calm) < 1e-6
        assert len(rest.curves) == 3 - done
    on_cpu = replace(job(precision="float32", dropout=0.5, head_epochs=1), checkpoint=events.checkpoints[1])
    assert gap(run(on_cpu, CPU), calm) < 0.03


def test_stored_weights_score_alike_on_either_device(gpu):
    trained = run(job())
    assert max(gap(run(job().scoring(trained.weights), device), trained) for device in (CUDA, CPU)) < 1e-4


@pytest.mark.usefixtures("deterministic")
def test_a_run_follows_its_seed_whether_or_not_it_opens_its_group(gpu):
    trainer, before = Trainer(Tinted(), CUDA), torch.cuda.get_rng_state()
    first, other, again = (trainer.run(job(seed, dropout=0.5), Record()) for seed in (1, 2, 1))
    assert gap(first, again) < 1e-6 < gap(first, other)
    Network(job().recipe)
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize("method", ["fisher", "finetune-fisher"])
def test_fisher_vectors_agree_with_the_cpu(gpu, method):
    fisher = job(method=method, **FISHER)
    if method == "finetune-fisher":
        fisher = replace(fisher, parent_weights=run(job()).weights)
    trained = run(fisher)
    assert gap(trained, run(fisher, CPU)) < 0.01 and gap(run(fisher.scoring(trained.weights)), trained) < 1e-4
    # Frames are scored in the order of their shapes, and each row must go back to its own image.
    alone = replace(fisher.scoring(trained.weights), evaluate={"test": Images("test", np.array([1]))})
    assert run(alone).probabilities["test"][0] == pytest.approx(trained.probabilities["test"][1], abs=1e-4)
    assert np.abs(np.diff(trained.probabilities["test"][:3], axis=0)).max(1).min() > 1e-3


def test_fisher_frames_of_one_shape_share_a_batch_and_cudnn_is_not_tuned_for_each():
    with stand_in() as gpu:
        trained, firsts = run(fisher := job(method="fisher", **FISHER)), []
        gpu.watch = lambda name, args: (
            name == "convolution"
            and args[0].shape[1] == 3
            and firsts.append((len(args[0]), torch.backends.cudnn.benchmark))
        )
        run(fisher.scoring(trained.weights))
    assert set(firsts) == {(6, False)}


def test_a_plan_is_timed_on_the_device(gpu):
    jobs = [job(), job(method="fisher", **FISHER)]
    profile, counts = Network(job().recipe).profile, dict.fromkeys(["train", "validation", "test"], 12)
    tuned, fisher = (runner_of(each.recipe).estimate([each], profile, counts, Timing(CUDA, 1)) for each in jobs)
    assert tuned.seconds > 0 and fisher.seconds > 0 and (tuned.stored_fraction, tuned.largest_batch) == (1, None)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 6), torch.bfloat16)])
def test_auto_follows_the_card(capability, dtype):
    with stand_in(capability=capability):
        assert training_dtype("auto", CUDA) == dtype


def test_on_a_mac_nothing_is_channels_last():
    layouts = set()

    def watch(name, args):
        if "batch_norm" in name or name == "convolution":
            layouts.add(args["backward" in name].is_contiguous())

    with stand_in(kind="mps") as gpu:
        gpu.watch = watch
        outcome = run(job(), torch.device("mps"))
        with arithmetic(torch.device("mps"), torch.float32):  # as a network that permutes its features would
            torch.nn.BatchNorm2d(3).to(torch.device("mps"))(
                torch.ones(2, 4, 4, 3, device=torch.device("mps")).permute(0, 3, 1, 2)
            )
    assert layouts == {True} and gap(outcome, run(job(precision="float32"), CPU)) < TOLERANCES["float32"]


def test_a_run_from_a_mac_resumes_on_the_cpu(monkeypatch):
    monkeypatch.setattr(finetune, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    whole = job(optimiser="adam", learning_rate=1e-3, lr_drops=[], precision="float32")
    with stand_in(kind="mps"):
        calm = run(whole, torch.device("mps"), events := Record())
    resumed = run(replace(whole, checkpoint=events.checkpoints[0]), CPU)
    torch.testing.assert_close(*(safetensors.torch.load(each.weights) for each in (resumed, calm)), atol=5e-4, rtol=0)


def test_a_long_training_is_handed_over_before_it_is_scored(gpu, monkeypatch):
    monkeypatch.setattr("bench.training.trainer.SECONDS_WORTH_KEEPING", 0)
    outcome = run(job(), events=(events := Record()))
    assert [trained.weights for trained in events.trained] == [outcome.weights]


def test_a_probe_on_a_gpu_agrees_with_the_cpu(gpu, monkeypatch, tmp_path):
    on_cpu = run(job(method="probe", precision="float32"), CPU)
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    assert gap(run(job(method="probe")), on_cpu) < 0.01

"""Replayed steps against plain ones. Only a real card has CUDA graphs."""

import pytest
import safetensors.torch
import torch

from bench.training import graphs
from bench.training.optimisers import OPTIMISERS
from tests.gpu.jobs import CUDA, Record, gap, job, run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(None) or replay(graph))
    return calls


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimiser": name, "precision": precision} for name in OPTIMISERS for precision in ("bfloat16", "float16")),
        {"precision": "float32", "schedule": "cosine", "dropout": 0.5, "head_epochs": 2},
        {"loss": "focal", "balance": "weighted-loss", "label_smoothing": 0.1},
        {"augmentation": "random-affine", "batch_size": 5, "head_epochs": 2},
        {"augmentation": "random-crop", "batch_size": 5, "freeze": "none"},
        {"preset": "modern", "architecture": "test_convnext"},
    ],
    ids=str,
)
def test_a_graph_changes_no_result(replays, monkeypatch, settings):
    """Each run has learning-rate drops or a schedule, and a last batch of another size."""
    training = job(**{"batch_size": 20, "epochs": 6, **settings})
    replayed = run(training, events=(events := Record()))
    assert len(replays) > 6 and len({curves["epoch_learning_rate"] for curves in events.curves}) > 1
    monkeypatch.setattr(graphs, "_has_graphs", lambda device: False)
    plain = run(training)
    assert gap(replayed, plain) < 1e-6
    torch.testing.assert_close(*(safetensors.torch.load(each.weights) for each in (replayed, plain)))


def test_a_step_that_waits_is_not_captured(replays):
    step = graphs.Replayed(lambda values: (values * values.max().item(),))
    results = [step(torch.full((2,), float(n), device=CUDA))[0][0].item() for n in range(6)]
    assert results == [n * n for n in range(6)] and not replays

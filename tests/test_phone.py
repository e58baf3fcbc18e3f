"""Choosing a model for a phone, and shrinking it."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.api.studies import open_predictions
from bench.deploy import phone, quantisation, runtimes, shrinking
from bench.deploy.choosing import find_model
from bench.deploy.ensemble import Ensemble
from bench.tracking.location import Location
from tests.helpers import sweep, write_study
from tests.test_fisher import TABLE
from tests.test_predict import LIVELY, write_unequal_table


@given(st.integers(0, 1000), st.sampled_from([(40, 50), (33, 8, 3, 3)]), st.booleans())
def test_rounding_keeps_small_outputs_beside_huge_ones(seed, shape, outputs_first):
    rng = np.random.default_rng(seed)
    sizes = 10.0 ** rng.uniform(-6, 6, (shape[0], *[1] * (len(shape) - 1)) if outputs_first else (1, *shape[1:]))
    weights = (rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape) * sizes).astype(np.float32)
    weights[0] = 0
    for precision, tolerance in (("int8", 0.02), ("float16", 0.001)):
        narrow, rows, columns = quantisation.rounded(weights, precision)
        assert narrow.dtype == precision and rows.dtype == columns.dtype == np.float32
        np.testing.assert_allclose(narrow * rows * columns, weights, rtol=tolerance)


def opened(**study):
    write_unequal_table()
    sweep(write_study(**{"data": TABLE, **study}))
    return open_predictions("tiny", Location.current())


def test_the_choice_follows_the_validation_images_alone(project, monkeypatch):
    _, predictions = opened(sweep={"resolution": [24, 32]})
    right = {name: np.eye(2)[split.truth.labels] for name, split in predictions.splits.items()}
    headline = phone.Phone(predictions).best_model()
    assert len(headline.members) == 2 and phone.Phone(predictions).price(headline) == ""

    monkeypatch.setattr(phone, "MOST_FLOPS", phone.Phone(predictions).flops(headline, 1) - 1)
    for best, other in (predictions.members, predictions.members[::-1]):
        best.probabilities.update(validation=right["validation"], test=1 - right["test"])
        other.probabilities.update(validation=1 - right["validation"], test=right["test"])
        chooser = phone.Phone(predictions)
        assert (chosen := chooser.best_model()).members == (best,) and chooser.most_views(chosen) < 8
        assert "100.0 against 50.0 on the validation images, and 0.0 against 50.0 on the test" in chooser.price(chosen)

    monkeypatch.setattr(phone, "MOST_FLOPS", 1)
    assert phone.Phone(predictions).best_model().first.recipe.resolution == 24


@pytest.mark.slow
def test_a_form_is_kept_only_if_the_studys_images_vouch_for_it(project, monkeypatch):
    reader, predictions = opened(recipe=LIVELY)
    build = partial(Ensemble, predictions, find_model(predictions, None), reader.weights)
    path = Path("model.onnx")

    def shrink(views=8):
        shrunk = shrinking.shrink(predictions, build, views, path, lambda *_: None)
        assert not Path("exact.onnx").exists()
        return shrunk, path.stat().st_size

    monkeypatch.setattr(phone, "MOST_MODEL_BYTES", 1)
    small, small_size = shrink()
    assert "With int8 weights, its AUC on 8 validation images" in small.note and 0 < small.difference < 0.03

    rounded = quantisation.rounded
    monkeypatch.setattr(
        quantisation, "rounded", lambda weights, bits: rounded(-weights if bits == "int8" else weights, bits)
    )
    wider, _ = shrink(views=2)
    assert wider.note.startswith("It changes too much with int8 weights and 2 of its 8 views.")
    assert "With float16 weights, its" in wider.note and wider.views == 8 and wider.difference < 0.003

    shutil.rmtree("img")
    exact, exact_size = shrink()
    assert "no longer at data.path" in exact.note and exact.difference < runtimes.TOLERANCE
    assert small_size < 0.5 * exact_size

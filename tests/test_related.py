"""Copies and second photographs stay on one side of every split, and strangers are not chained together."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from bench.data.audit import describe_audit
from tests import helpers
from tests.helpers import picture, save

SIDE = 160


def dataset(format, path, **settings):
    """Here only content may tie images together."""
    return helpers.dataset(format, path, **settings, **({"names": "ignore"} if format == "folders" else {}))


def skin(seed):
    """A dark spot in the middle, as every lesion has, under texture of its own."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    spot = 1 - 0.5 / (1 + np.exp((np.hypot(x, y) - rng.uniform(0.4, 0.5)) * 20))
    layers = (Image.fromarray(rng.normal(1, 0.07, (n, n)).astype("f4")).resize((SIDE, SIDE)) for n in (12, 24, 48))
    texture = np.prod([np.asarray(layer) for layer in layers], axis=0)
    return Image.fromarray(((spot * texture)[..., None] * (190, 150, 130)).clip(0, 255).astype(np.uint8))


def stamped(image):
    """With a ruler, a rim and a caption."""
    rim = Image.new("L", image.size)
    ImageDraw.Draw(rim).ellipse((0, 0, SIDE, SIDE), fill=255)
    image = Image.composite(image, Image.new("RGB", image.size, (9, 9, 9)), rim)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 138, SIDE, SIDE), fill="ivory")
    for x in range(0, SIDE, 6):
        draw.line((x, 138, x, 154 if x % 30 == 0 else 146), fill="black", width=2)
    draw.text((34, 16), "Clinic 2026", fill="white", font_size=18)
    return image


def damaged(image):
    """With specks and cut-outs."""
    pixels = np.array(image.rotate(12, Image.Resampling.BICUBIC))
    pixels[np.random.default_rng(0).random((SIDE, SIDE)) < 0.02] = 255
    pixels[30:46, 40:56] = pixels[100:116, 90:106] = 0
    return Image.fromarray(pixels)


CHANGES = [
    ImageOps.mirror,
    lambda image: image.rotate(37, Image.Resampling.BICUBIC),
    lambda image: (
        ImageOps.flip(image).rotate(-15, Image.Resampling.BICUBIC).crop((20, 20, 140, 140)).resize((200, 200))
    ),
    lambda image: image.crop((0, 30, 130, 130)),
    lambda image: ImageEnhance.Brightness(ImageOps.grayscale(image)).enhance(0.7),
    lambda image: image.resize((60, 150)).transpose(Image.Transpose.ROTATE_90),
    damaged,
]


def photographs(rows):
    return rows["image"].str.extract(r"(\d+)-", expand=False)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    for seed in range(14):
        for number, image in enumerate([skin(seed), *(change(skin(seed)) for change in CHANGES)]):
            save(image, folder / "ab"[seed % 2] / f"{seed}-{number}.jpg", quality=85)
    return folder


def test_each_family_of_copies_is_one_group_in_one_split_and_fold(copies):
    data = dataset("folders", copies, folds=2)
    rows = data.rows
    assert len(rows) == 112 and not data.audit.findings and rows["group"].nunique() == 14
    assert (rows.groupby(photographs(rows))[["group", "split", "fold"]].nunique() == 1).all(axis=None)
    assert "112 of 112 images form 14 groups of up to 8" in " ".join(describe_audit(data.audit))


def test_a_limit_leaves_no_copy_on_two_sides(tmp_path):
    for seed in range(24):
        for turn in range(4):
            save(picture(seed).rotate(90 * turn, expand=True), tmp_path / "ab"[seed % 2] / f"{seed}-{turn}.png")
    rows = dataset("folders", tmp_path, limit=30, train_on=["train", "validation"], test_fraction=0.1).rows
    assert (rows.groupby(photographs(rows))["split"].nunique() == 1).all() and rows["split"].nunique() == 2


def test_a_given_split_loses_the_relatives_of_its_held_out_images(tmp_path):
    for seed in range(12):
        save(skin(seed), tmp_path / ("train", "train", "test")[seed // 4] / "ab"[seed % 2] / f"{seed}.png")
    turned = CHANGES[1](skin(8))
    save(turned, tmp_path / "train/a/turned.png")
    save(ImageOps.mirror(turned), tmp_path / "train/a/mirrored.png")
    data = dataset("folders", tmp_path, train_on=["train", "validation"])
    assert {(f.kind, f.image, f.other, f.dropped) for f in data.audit.findings} == {
        ("near", f"train/a/{name}.png", "test/a/8.png", True) for name in ("turned", "mirrored")
    }
    assert (len(data.split("train")), len(data.split("test"))) == (8, 4)
    kept = dataset("folders", tmp_path, train_on=["train", "validation"], on_near_duplicate="keep")
    assert len(kept.split("train")) == 10 and [f.dropped for f in kept.audit.findings] == [False, False]


@pytest.mark.parametrize("marked", [60, 15])
def test_shared_marks_join_no_strangers(tmp_path, marked):
    for seed in range(60):
        save(stamped(skin(seed)) if seed < marked else skin(seed), tmp_path / "ab"[seed % 2] / f"{seed}-0.jpg")
    for seed in range(4):
        save(CHANGES[seed % 2](stamped(skin(seed))), tmp_path / "ab"[seed % 2] / f"{seed}-1.jpg")
    rows = dataset("folders", tmp_path).rows
    joined = rows[rows["group"] != ""]
    assert sorted(photographs(joined)) == list("00112233") and joined["group"].nunique() == 4


def test_drawn_shapes_are_strangers(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(60):
        image, radius = Image.new("RGB", (64, 64), (210, 170, 150)), rng.integers(14, 20)
        ImageDraw.Draw(image).circle((32, 32), radius, fill=(90 + number, 60, 50))
        noisy = np.asarray(image) + rng.normal(0, 6 * (number % 3), (64, 64, 3))
        save(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), tmp_path / "ab"[number % 2] / f"{number}.png")
    assert (dataset("folders", tmp_path).rows["group"] == "").all()


def test_the_answer_is_cached_and_needs_no_cache(tmp_path, cache, monkeypatch):
    copies = tmp_path
    for number in range(16):
        save(skin(number // 2).rotate(number), copies / "ab"[number // 2 % 2] / f"{number}.png")
    first = dataset("folders", copies).rows
    monkeypatch.setattr("bench.data.cache.Cache.put", lambda *arguments: None)
    with monkeypatch.context() as patch:
        patch.setattr("bench.data.matching.find_matches", None)
        assert dataset("folders", copies).rows.equals(first)
    shutil.rmtree(cache)
    assert dataset("folders", copies).rows["group"].equals(first["group"]) and first["group"].nunique() == 8


def test_roboflow_names_its_copies(tmp_path):
    for seed in range(24):
        save(picture(seed), tmp_path / "ab"[seed // 12] / f"photo{seed // 2 % 6}_jpg.rf.{seed:032x}.jpg")
    assert dataset("folders", tmp_path).rows["group"].value_counts().tolist() == [2] * 12


def mask(seed, colour):
    image = Image.new("RGB", (96, 96))
    ImageDraw.Draw(image).circle((48, 48), 20 + seed, fill=colour)
    return image


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("{label}/{n}_lesion.bmp", lambda n: mask(n, "white").convert("1")),
        ("{label}/{n}b.jpg", lambda n: mask(n, "white").resize((224, 224))),
        ("{label}/{n}b.png", lambda n: mask(n, (1, 1, 1)).convert("L")),
        ("{label}/{n}b.png", lambda n: mask(n, "white").filter(ImageFilter.GaussianBlur(3))),
        ("{label}/{n}b.png", lambda n: ImageOps.colorize(mask(n, "white").convert("L"), "#440154", "#fde725")),
        ("outlines/{n}.png", lambda n: mask(n, (128, 0, 0)).convert("P")),
    ],
)
def test_masks_are_left_out_and_counted(tmp_path, name, make):
    for n in range(12):
        # A lesion that is cut out of its skin is still a photograph.
        photo = Image.composite(picture(n, (96, 96)), Image.new("RGB", (96, 96)), mask(-8, "white").convert("L"))
        save(photo if n < 4 else picture(n), tmp_path / "ab"[n % 2] / f"{n}.png")
        save(make(n), tmp_path / name.format(label="ab"[n % 2], n=n))
    data = dataset("folders", tmp_path)
    assert sorted(int(Path(image).stem) for image in data.rows["image"]) == list(range(12))
    assert data.task.classes == ("a", "b") and "Left out: 12 masks" in " ".join(data.audit.notes)


@pytest.mark.slow
def test_the_known_repeats_of_isic_2017_are_found(shared):
    data = dataset("isic2017", shared / "isic2017")
    repeats = pd.read_csv(shared / "labels/isic2017-repeats.csv")["repeated_by"].str.split().str[0]
    assert (~repeats.isin(data.rows["image"])).sum() >= 30
    assert len(data.split("train")) > 0.97 * 2000 and len(data.split("test")) == 600

"""How well related images are found, and what that costs.

python -m perf.related lesions FOLDER TABLE      with the ids withheld; TABLE has image_id and lesion_id, as HAM10000's
python -m perf.related across FOLDER TABLE       the same, with a fifth of the images as an external set
python -m perf.related isic2017 FOLDER REPEATS   REPEATS has test_image and repeated_by
python -m perf.related copies FOLDER             of photographs that are all of different lesions
python -m perf.related scale [COUNT ...]         the time of `bench plan` on that many textures, laid out as ISIC 2024
"""

import os
import random
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from bench.data.finder import is_image, walk
from bench.data.preparation import prepare
from bench.study import DataSettings
from perf.common import scratch, timed

_SMALL_RECIPE = "{preset: mahbod2020, architecture: resnet18.tv_in1k, resolution: 64}"

rng = random.Random(0)


def lesions(folder: str, table: str) -> None:
    known, files = pd.read_csv(table).set_index("image_id")["lesion_id"], _photographs(folder)
    with scratch():
        for number, file in enumerate(files):
            _place(number, file.name).symlink_to(file)
        _score("Lesions", lambda name: known[Path(name).stem])


def isic2017(folder: str, repeats: str) -> None:
    settings, known = DataSettings(format="isic2017", path=str(Path(folder).absolute())), pd.read_csv(repeats)
    with scratch():
        data = prepare(settings, 0)
    dropped = [finding for finding in data.audit.findings if finding.dropped]
    found = known["repeated_by"].str.split().str[0].isin([finding.image for finding in dropped]).sum()
    tested = {finding.other for finding in dropped if finding.other_split == "test"}
    print(f"Known repeats found: {found} of {len(known)}. Test images with a repeat: {len(tested)}")
    print("Left out:", pd.Series([finding.split for finding in dropped]).value_counts().to_dict())


def copies(folder: str) -> None:
    files = rng.sample(_photographs(folder), 600)
    trials: dict[str, Callable[[Image.Image], Iterable[Image.Image]]] = {
        "Four turned, cropped and recoloured copies": lambda image: [_altered(image) for _ in range(4)],
        "One copy with noise, specks and cut-outs": lambda image: [image, _damaged(_altered(image))],
        "Two stretched copies": lambda image: [_stretched(image), _stretched(image)],
        "A ruler, a rim and a caption, and one copy": lambda image: [_marked(image), _altered(_marked(image))],
        "The same marks, put on after the copy was made": lambda image: [_marked(image), _marked(_altered(image))],
    }
    for title, make in trials.items():
        with scratch():
            for number, file in enumerate(files):
                for copy, image in enumerate(make(Image.open(file).convert("RGB"))):
                    image.save(_place(number, f"{number}-{copy}.jpg"), quality=rng.randint(50, 95))
            _score(title, lambda name: Path(name).stem.partition("-")[0])


def across(folder: str, table: str) -> None:
    known, files = pd.read_csv(table).set_index("image_id")["lesion_id"], _photographs(folder)
    with scratch():
        for number, file in enumerate(rng.sample(files, len(files))):
            _place(number, file.name, "images" if number > len(files) / 5 else "elsewhere").symlink_to(file)
        external = {"B": {"format": "folders", "path": "elsewhere", "names": "ignore"}}
        data = prepare(DataSettings(format="folders", path="images", names="ignore", external=external), 0)
        given = [path.stem for path in Path("elsewhere").glob("*/*")]
    seen = data.rows.loc[data.rows["split"].isin(["train", "validation"]), "image"]
    repeats = known[given].isin(known[[Path(name).stem for name in seen]])
    left = repeats.drop([Path(name).stem for name in data.split("B")["image"]])
    print(
        f"Left out: {left.sum():,} of {repeats.sum():,} repeats, and {(~left).sum():,} of {(~repeats).sum():,} others"
    )


def scale(*counts: str) -> None:
    with scratch():
        Path("study.yaml").write_text(f"name: a\ndata: {{format: isic2024, path: data}}\nrecipe: {_SMALL_RECIPE}")
        for count in map(int, counts or (10_000, 100_000)):
            write_isic2024(Path("data"), count)
            os.environ["BENCH_CACHE"] = f"cache-{count}"
            cold, warm = (timed("-m", "bench", "plan", "study.yaml") for _ in range(2))
            print(f"{count:,} images: plan {cold}; again {warm}", flush=True)


def write_isic2024(root: Path, count: int) -> None:
    """Textures in ISIC 2024's layout and proportions. One in ten is a turned copy of another of its patient's."""
    noise, folder = np.random.default_rng(0), root / "ISIC_2024_Training_Input"
    folder.mkdir(parents=True, exist_ok=True)
    ids = [f"ISIC_{number:07}" for number in range(count)]
    for number, name in enumerate(ids):
        coarse, fine = (Image.fromarray(noise.integers(60, 220, (n, n, 3), np.uint8)) for n in (10, 40))
        image = Image.blend(coarse.resize((128, 128)), fine.resize((128, 128)), 0.3)
        if number % 10 == 0:
            copy = image.rotate(20, Image.Resampling.BICUBIC)
        (copy if number % 10 == 2 else image).save(folder / f"{name}.jpg")
    labels = pd.DataFrame({"isic_id": ids, "malignant": (np.arange(count) % 1000 == 5).astype(float)})
    labels.to_csv(root / "ISIC_2024_Training_GroundTruth.csv", index=False)
    metadata = {
        "isic_id": ids,
        "patient_id": [f"IP_{number // 390:07}" for number in range(count)],
        "age_approx": noise.integers(1, 18, count) * 5.0,
        "sex": noise.choice(["male", "female"], count),
        "anatom_site_general": noise.choice(["posterior torso", "lower extremity", "head/neck"], count),
        **{f"tbp_lv_{number}": noise.normal(20, 5, count).round(8) for number in range(40)},
    }
    pd.DataFrame(metadata).to_csv(folder / "metadata.csv", index=False)


def _photographs(folder: str) -> list[Path]:
    return [Path(folder, name).absolute() for name in walk(Path(folder)) if is_image(name)]


def _place(number: int, name: str, root: str = "images") -> Path:
    path = Path(root, "ab"[number % 2], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _score(title: str, truth: Callable[[str], str]) -> None:
    rows = prepare(DataSettings(format="folders", path="images", names="ignore"), 0).rows
    rows = rows.assign(truth=rows["image"].map(truth), group=rows["group"].mask(rows["group"] == "", rows["image"]))
    families = rows.groupby("truth")["group"].agg(["size", "nunique"]).query("size > 1")
    joined, right = (
        (n * (n - 1) // 2).sum() for keys in (["group"], ["group", "truth"]) for n in [rows.value_counts(keys)]
    )
    print(
        f"{title}: {(families['nunique'] == 1).sum():,} of {len(families):,} whole; {joined - right:,} of {joined:,} "
        f"joined pairs are of different ones; the largest group has {rows['group'].value_counts().max()}",
        flush=True,
    )


def _altered(image: Image.Image) -> Image.Image:
    width, height = image.size
    cut = rng.uniform(0, 0.2)
    x, y = (rng.uniform(0, 2 * cut) for _ in "xy")
    box = (width * x, height * y, width * (1 - 2 * cut + x), height * (1 - 2 * cut + y))
    image = image.rotate(rng.uniform(-180, 180), Image.Resampling.BILINEAR).resize(image.size, box=box)
    for kind in (ImageEnhance.Color, ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = kind(image).enhance(rng.uniform(0.7, 1.3))
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def _damaged(image: Image.Image) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32))
    pixels = np.asarray(image) + noise.normal(0, 5, (*image.size[::-1], 3))
    specks = noise.random(pixels.shape[:2]) < 0.02
    pixels[specks] = noise.choice([0, 255], (specks.sum(), 1))
    for x, y in noise.integers(0, 200, (3, 2)):
        pixels[y : y + 22, x : x + 22] = 0
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _stretched(image: Image.Image) -> Image.Image:
    return image.resize((rng.randint(96, 400), rng.randint(96, 400))).transpose(Image.Transpose(rng.randrange(7)))


def _marked(image: Image.Image) -> Image.Image:
    image, rim = image.resize((224, 224)), Image.new("L", (224, 224))
    ImageDraw.Draw(rim).ellipse((-8, -8, 232, 232), fill=255)
    image = Image.composite(image, Image.new("RGB", image.size, (8, 8, 8)), rim)
    draw = ImageDraw.Draw(image)
    for x in range(40, 190, 8):
        draw.line((x, 186, x, 206 if x % 40 == 0 else 196), fill="black", width=2)
    draw.text((56, 20), "© Clinic 2026", fill="white", font_size=18)
    return image


if __name__ == "__main__":
    {function.__name__: function for function in (lesions, across, isic2017, copies, scale)}[sys.argv[1]](*sys.argv[2:])

"""Decoding speed, scale and the audit's error rates.

python -m perf.data decode FOLDER_OF_FULL_SIZE_JPEGS
python -m perf.data audit ISIC2017_FOLDER
python -m perf.data scale
"""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from bench.data.audit import find_conflicts, find_near_duplicates, find_repeats
from bench.data.dataset import prepare
from bench.data.decoding import Picture, Square
from bench.data.lookalikes import find_lookalikes
from bench.data.pixels import grey_thumbnail, inspect_images, load_pixels
from bench.data.sources import FileSource
from bench.machine import cores
from bench.study import DataSettings
from perf.common import scratch, timed

SQUARES = [Square(side) for side in (64, 128, 224, 448, 768)]


def decode(folder: str) -> None:
    paths = sorted(Path(folder).absolute().glob("*.jpg"))

    def plain(job: tuple[Path, Square]) -> np.ndarray:
        return np.asarray(Image.open(job[0]).convert("RGB").resize((job[1].resolution,) * 2, Image.Resampling.BICUBIC))

    times = []
    for _ in range(5):
        with scratch(), ThreadPoolExecutor(cores()) as pool:
            started = perf_counter()
            theirs = list(pool.map(plain, [(path, square) for square in SQUARES for path in paths]))
            middle = perf_counter()
            sources = [FileSource(str(path)) for path in paths]
            contents = [facts.content for facts in inspect_images(sources, SQUARES)]
            ours = [image for square in SQUARES for image in load_pixels(sources, contents, square)]
            times.append((middle - started, perf_counter() - middle))
    pillow, bench = np.median(times, axis=0)
    worst = max(((one - other.astype(float)) ** 2).mean() for one, other in zip(ours, theirs, strict=True))
    psnr = 10 * np.log10(255**2 / worst)
    print(f"Pillow {pillow:.2f} s, ours {bench:.2f} s: {pillow / bench:.1f}x. Worst PSNR {psnr:.1f} dB")


def audit(folder: str) -> None:
    settings = DataSettings(format="isic2017", path=str(Path(folder).absolute()))
    with scratch():
        data = prepare(settings, 0)
    print(*data.audit.findings, sep="\n")
    rng = np.random.default_rng(0)
    originals = [source.read() for source in data.rows["source"]]
    copies = []
    for content in originals:
        image, buffer = Image.open(io.BytesIO(content)), io.BytesIO()
        image = image.resize(rng.integers(96, 400, 2).tolist()).transpose(Image.Transpose(int(rng.integers(7))))
        image.save(buffer, "JPEG", quality=int(rng.integers(50, 96)))
        copies.append(buffer.getvalue())
    found = find_lookalikes(
        *(np.array([grey_thumbnail(Picture(each)) for each in side]) for side in (copies, originals))
    )
    print(f"Resized, turned and re-encoded copies found: {len(found)} of {len(copies)}")


def scale() -> None:
    with scratch() as folder:
        recipe = "{preset: mahbod2020, architecture: resnet18.tv_in1k, resolution: 64}"
        Path("study.yaml").write_text(f"name: a\ndata: {{format: folders, path: images}}\nrecipe: {recipe}")
        rng, written = np.random.default_rng(0), 0
        for count in (25_000, 50_000, 100_000):
            for index in range(written, count):
                (folder / f"images/{index % 3}").mkdir(parents=True, exist_ok=True)
                noise = Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8))
                noise.resize((64, 64)).save(folder / f"images/{index % 3}/{index}.jpg")
            written = count
            os.environ["BENCH_CACHE"] = f"cache-{count}"
            cold, warm = (timed("-m", "bench", "plan", "study.yaml") for _ in range(2))
            rows = prepare(DataSettings(format="folders", path="images"), 0).rows
            rows["thumbnail"] = [facts.thumbnail for facts in inspect_images(rows["source"].tolist())]
            started = perf_counter()
            find_repeats(rows), find_conflicts(rows), find_near_duplicates(rows)
            print(f"{count:,} images: plan {cold}; again {warm}; audit {perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    {function.__name__: function for function in (decode, audit, scale)}[sys.argv[1]](*sys.argv[2:])

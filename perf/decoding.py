"""Decoding speed, beside Pillow's.

python -m perf.decoding FOLDER_OF_FULL_SIZE_JPEGS
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from bench.data.decoding import Resize
from bench.data.pixels import inspect_images, load_pixels
from bench.data.sources import FileSource
from bench.machine import cores
from perf.common import scratch

SQUARES = [Resize(side) for side in (64, 128, 224, 448, 768)]


def decode(folder: str) -> None:
    paths = sorted(Path(folder).absolute().glob("*.jpg"))

    def plain(job: tuple[Path, Resize]) -> np.ndarray:
        return np.asarray(Image.open(job[0]).convert("RGB").resize((job[1].resolution,) * 2, Image.Resampling.BICUBIC))

    times = []
    for _ in range(5):
        with scratch(), ThreadPoolExecutor(cores()) as pool:
            started = perf_counter()
            theirs = list(pool.map(plain, [(path, resize) for resize in SQUARES for path in paths]))
            middle = perf_counter()
            sources = [FileSource(str(path)) for path in paths]
            contents = [facts.content for facts in inspect_images(sources, SQUARES)]
            ours = [image for resize in SQUARES for image in load_pixels(sources, contents, resize)]
            times.append((middle - started, perf_counter() - middle))
    pillow, bench = np.median(times, axis=0)
    worst = max(((one - other.astype(float)) ** 2).mean() for one, other in zip(ours, theirs, strict=True))
    psnr = 10 * np.log10(255**2 / worst)
    print(f"Pillow {pillow:.2f} s, ours {bench:.2f} s: {pillow / bench:.1f}x. Worst PSNR {psnr:.1f} dB")


if __name__ == "__main__":
    decode(sys.argv[1])

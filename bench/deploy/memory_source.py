"""Images that are in no file. They are encoded as one, so that the same code decodes them."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from bench.errors import Refused
from bench.text import content_digest


@dataclass(frozen=True)
class MemorySource:
    content: bytes

    def stamp(self) -> str:
        return content_digest(self.content)

    def read(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return f"a file of {len(self.content):,} bytes"


def from_image(image: Image.Image) -> MemorySource:
    try:
        upright = ImageOps.exif_transpose(image)
        if not upright.mode.startswith(("I", "F")):  # Pillow's conversion would clip deep grey
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.info = {}
        upright.save(buffer := io.BytesIO(), "TIFF")
    except (OSError, ValueError, SystemError) as error:
        raise Refused(f"a PIL image cannot be used: {error}") from None
    return MemorySource(buffer.getvalue())


def from_array(array: np.ndarray) -> list[MemorySource]:
    """One grey, RGB or RGBA image, or a batch of coloured ones."""
    if not array.size or not (array.ndim == 2 or (array.ndim in (3, 4) and array.shape[-1] in (3, 4))):
        raise Refused(f"an array must be (height, width, 3) or (image, height, width, 3), not {array.shape}")
    if array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1:
        array = np.rint(255 * array).astype(np.uint8)
    if array.dtype != np.uint8:
        raise Refused(f"an array must hold uint8, or floats from 0 to 1, and not be normalised; it has {array.dtype}")
    return [from_image(Image.fromarray(each)) for each in (array if array.ndim == 4 else [array])]

"""The one path from an image file to square RGB pixels, for training and prediction alike."""

import contextlib
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from bench.data import codecs
from bench.errors import Refused

# Raise this when decoding gives other pixels, so that no stale cache entry is read; raise the methods' revisions too.
DECODING_REVISION = 1
MOST_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", *codecs.SUFFIXES})

# Box-halving stops this many times above the target, which keeps bicubic's result within 45 dB,
# and at this many pixels, below which it saves no time.
_HALVING_GAP = 1.25
_SMALLEST_HALVING = 384

_MOST_PAGES = 32
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # a TIFF tag, and its flags
_PNG_BIT_DEPTH = 24  # the byte's place in the file

# MOST_PIXELS replaces Pillow's limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Resize(NamedTuple):
    resolution: int
    fit: str = "squash"
    """`frame` keeps the whole image and its aspect ratio, shrunk if need be to fit the resolution."""

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The picture's width and height, without any padding."""
        if self.fit in ("squash", "crop"):
            return self.resolution, self.resolution
        scale = self.resolution / max(width, height)
        scale = min(scale, 1) if self.fit == "frame" else scale
        return max(1, round(width * scale)), max(1, round(height * scale))


class Picture:
    """A decoded image and its successive halvings, which all resolutions share."""

    def __init__(self, content: bytes) -> None:
        self._levels = [_decode(content)]
        self.width, self.height = self._levels[0].size

    def resized(self, resize: Resize) -> np.ndarray:
        """(height, width, 3) uint8, whatever other sizes were asked for."""
        side, width, height = resize.resolution, self.width, self.height
        if resize.fit == "crop":
            kept = min(width, height)
            box = ((width - kept) / 2, (height - kept) / 2, (width + kept) / 2, (height + kept) / 2)
            return np.asarray(self._resize((side, side), box))
        inner = self._resize(resize.size(width, height), (0, 0, width, height))
        if resize.fit != "pad":
            return np.asarray(inner)
        padded = Image.new("RGB", (side, side))
        padded.paste(inner, ((side - inner.width) // 2, (side - inner.height) // 2))
        return np.asarray(padded)

    def grey(self) -> np.ndarray:
        """At its own size or, if that is large, halved until it is under 1,024 px."""
        return np.asarray(self._level(max(0, int(np.log2(max(self.width, self.height) / 512)))).convert("L"))

    def sample(self) -> np.ndarray:
        """(pixel, 3) values from a grid, with none blended."""
        return np.asarray(self._levels[0].resize((48, 48), Image.Resampling.NEAREST)).reshape(-1, 3)

    def identity(self) -> bytes:
        """Equal for equal pixels. Large images are halved first, because hashing costs as much as decoding."""
        level = max(0, int(np.log2(max(self.width, self.height) / 1024)))
        return f"{self.width}x{self.height}".encode() + self._level(level).tobytes()

    def _level(self, level: int) -> Image.Image:
        while len(self._levels) <= level:
            self._levels.append(self._levels[-1].reduce(2))
        return self._levels[level]

    def _resize(self, size: tuple[int, int], box: tuple[float, float, float, float]) -> Image.Image:
        left, top, right, bottom = box
        shrink = min((right - left) / size[0], (bottom - top) / size[1])
        level = max(0, int(np.log2(min(shrink / _HALVING_GAP, min(self.width, self.height) / _SMALLEST_HALVING))))
        step = 2**level
        scaled = (left / step, top / step, right / step, bottom / step)
        return self._level(level).resize(size, Image.Resampling.BICUBIC, box=scaled)


def _decode(content: bytes) -> Image.Image:
    too_large = Refused(f"it is over the limit of {MOST_PIXELS // 10**6} megapixels; make it smaller")
    try:
        image = _open(content)
        _seek_only_picture(image)
        if image.width * image.height > MOST_PIXELS:
            raise too_large
        image.load()
        _require_full_range(image, content)
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Refused(f"it is damaged ({error})") from None
    return _as_rgb(image)


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.UnidentifiedImageError:
        return codecs.open_other(content, MOST_PIXELS)


def _seek_only_picture(image: Image.Image) -> None:
    """A file may hold previews of its picture, as a phone's JPEG does, but no second picture."""
    if isinstance(image, TiffImageFile):
        sides = []
        # A damaged later page does no harm to the first.
        with contextlib.suppress(EOFError, OSError, ValueError, SyntaxError, TypeError, KeyError):
            for page in range(_MOST_PAGES):
                image.seek(page)
                sides.append(0 if image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK else max(image.size))
        image.seek(sides.index(max(sides)))
        has_several = sum(side > 0.6 * max(sides) for side in sides) > 1
    else:
        has_several = image.format != "MPO" and getattr(image, "is_animated", False)
    if has_several:
        raise Refused(codecs.SEVERAL_PICTURES)


def _require_full_range(image: Image.Image, content: bytes) -> None:
    """Refuse 8 to 14 bits in a 16-bit file. Scaling each image by its own brightest pixel would be a guess."""
    if image.mode.startswith("I"):
        values = np.asarray(image)
        # A mask has two values, and 8 bits that were scaled up are multiples of 257.
        is_dark = 0 <= values.min() <= values.max() < 2**14 and (values % 257).any() and len(np.unique(values)) > 2
    else:
        bits = image.tag_v2.get(BITSPERSAMPLE, (8,))[0] if isinstance(image, TiffImageFile) else 8
        is_deep = bits == 16 or (image.format == "PNG" and content[_PNG_BIT_DEPTH] == 16)
        # Pillow keeps the upper byte of deep colour.
        is_dark = is_deep and np.asarray(image.convert("RGB")).max() < 2**6
    if is_dark:
        raise Refused(
            "it uses at most 14 of its 16 bits, so it would be nearly black; "
            "save it with 8 bits per channel, or scale its values to 0 to 65535"
        )


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips deep grey images to white.
        values = np.asarray(image, dtype=np.float32)
        full_scale = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= full_scale:
            raise Refused(f"its values are outside 0 to {full_scale}; save it with 8 or 16 bits per channel")
        image = Image.fromarray(np.rint(values * (255 / full_scale)).astype(np.uint8))
    if image.has_transparency_data:
        # Hidden pixels may hold anything; black matches padding and a dermatoscope's rim.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")

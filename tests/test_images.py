import io
import os
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from bench import Refused
from bench.data import pixels
from bench.data.cache import Cache
from bench.data.decoding import Picture, Resize
from tests.helpers import dataset, picture, save, write_table

RGB = picture(0, (256, 256)).crop((0, 0, 32, 32))
GREY = RGB.convert("L")


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def error(content, expected):
    return np.abs(Picture(content).resized(Resize(32)).astype(int) - np.asarray(expected.convert("RGB"))).max()


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


DEEP_GREY = np.asarray(GREY).astype(np.uint16) * 257
CASES = {
    "png": (encoded(RGB), RGB, 0),
    "bmp": (encoded(RGB, "BMP"), RGB, 0),
    "tiff": (encoded(RGB, "TIFF", compression="tiff_lzw"), RGB, 0),
    "webp": (encoded(RGB, "WEBP", lossless=True), RGB, 0),
    "jpeg": (encoded(RGB, "JPEG", quality=100, subsampling=0), RGB, 4),
    "phone jpeg with a second frame": (
        encoded(RGB, "MPO", save_all=True, append_images=[GREY], quality=100, subsampling=0),
        RGB,
        4,
    ),
    "grey": (encoded(GREY), GREY, 0),
    "palette": (encoded(RGB.quantize()), RGB.quantize(), 0),
    "alpha": (encoded(RGB.convert("RGBA")), RGB, 0),
    "grey and alpha": (encoded(GREY.convert("LA")), GREY, 0),
    "transparent": (encoded(Image.new("RGBA", (32, 32), (200, 9, 9, 0))), Image.new("RGB", (32, 32)), 0),
    "cmyk jpeg": (encoded(RGB.convert("CMYK"), "JPEG", quality=100, subsampling=0), RGB, 4),
    "cmyk tiff": (encoded(RGB.convert("CMYK"), "TIFF"), RGB, 0),
    "16-bit png": (encoded(Image.fromarray(DEEP_GREY)), GREY, 0),
    "16-bit tiff": (encoded(Image.fromarray(DEEP_GREY.astype(">u2")), "TIFF"), GREY, 0),
    "48-bit png": (
        png(32, 32, 16, 2, [(row.astype(int) * 257).astype(">u2").tobytes() for row in np.asarray(RGB)]),
        RGB,
        0,
    ),
    "dark 16-bit png": (encoded(Image.fromarray(DEEP_GREY // 257 // 8 * 257)), GREY.point(lambda v: v // 8), 0),
    "tiff with a thumbnail": (encoded(RGB, "TIFF", save_all=True, append_images=[RGB.resize((8, 8))]), RGB, 0),
    "tiff after a thumbnail": (encoded(RGB.resize((8, 8)), "TIFF", save_all=True, append_images=[RGB]), RGB, 0),
    "float tiff": (encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_image_gives_the_right_pixels(name):
    content, expected, tolerance = CASES[name]
    assert error(content, expected) <= tolerance


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored_as"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_exif_orientation(format, orientation, stored_as):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(format, {})
    assert error(encoded(RGB.transpose(Image.Transpose[stored_as]), format, exif=exif, **options), RGB) <= 4


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("kind", ["grey png", "grey tiff", "rgb png", "rgb tiff"])
def test_few_bits_in_a_16_bit_file_are_refused(kind, bits):
    values = np.asarray(GREY if "grey" in kind else RGB).astype(np.uint16) << (bits - 8)
    if kind == "rgb png":
        content = png(32, 32, 16, 2, [row.astype(">u2").tobytes() for row in values])
    elif kind == "rgb tiff":  # Pillow cannot write it, so the header of an 8-bit file is changed
        content = encoded(Image.frombytes("RGB", (32, 64), values.astype("<u2").tobytes()), "TIFF")
        content = content.replace(struct.pack("<3H", 8, 8, 8), struct.pack("<3H", 16, 16, 16), 1)
        content = content.replace(struct.pack("<HHII", 257, 4, 1, 64), struct.pack("<HHII", 257, 4, 1, 32), 1)
    else:
        content = encoded(Image.fromarray(values), kind.removeprefix("grey "))
    with pytest.raises(Refused, match="14 of its 16 bits"):
        Picture(content)


@pytest.mark.parametrize("format", ["TIFF", "PNG", "WEBP"])
def test_several_frames_are_refused(format):
    with pytest.raises(Refused, match="several frames"):
        Picture(encoded(RGB, format, save_all=True, append_images=[RGB.rotate(90)]))


def test_fits():
    wide = Image.new("RGB", (60, 20), "red")
    wide.paste("blue", (16, 0, 44, 20))
    squash, crop, pad = (Picture(encoded(wide)).resized(Resize(12, fit)) for fit in ("squash", "crop", "pad"))
    assert squash[0, 0].tolist() == [255, 0, 0] and squash[0, 6].tolist() == [0, 0, 255]
    assert (crop == [0, 0, 255]).all()
    assert not pad[:4].any() and not pad[8:].any() and np.abs(pad[4:8] - squash[:4].astype(int)).max() < 9


def test_halving_stays_near_plain_bicubic(shared):
    for path in sorted((shared / "originals").iterdir())[:3]:
        ours, plain = Picture(path.read_bytes()), Image.open(path)
        for side in (64, 224, 768):
            gap = ours.resized(Resize(side)) - np.asarray(plain.resize((side, side), Image.Resampling.BICUBIC), float)
            assert (gap**2).mean() <= 255**2 / 10**4.5


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(Refused, match="limit of 120 megapixels"):
        Picture(png(side, side, 8, 2, [b""]))


def test_every_bad_image_is_named_at_once(tmp_path):
    table = write_table(tmp_path)
    (tmp_path / "img/001.png").unlink()
    (tmp_path / "img/002.png").write_text("not an image")
    (tmp_path / "img/003.png").write_bytes(b"")
    (tmp_path / "img/007.png").write_bytes(encoded(picture(7, (300, 300)), "JPEG")[:3000])
    table.write_text(table.read_text().replace("img/009.png", "9"))
    with pytest.raises(Refused, match="5 images cannot be read") as refusal:
        dataset("table", table)
    for part in (
        "001.png: not found",
        "002.png: it is not",
        "003.png: it is not",
        "007.png: it is damaged",
        "leading zeros",
    ):
        assert part in str(refusal.value)


@pytest.fixture
def decoded(monkeypatch):
    calls = []
    monkeypatch.setattr(pixels, "Picture", lambda content: calls.append(content) or Picture(content))
    return calls


def train_pixels(table, **settings):
    return dataset("table", table, resizes=[Resize(16), Resize(24)], **settings).pixels("train", Resize(16))


def test_images_are_decoded_once_and_an_edit_is_noticed(tmp_path, decoded):
    table = write_table(tmp_path / "a")
    first = train_pixels(table)
    assert len(decoded) == 24
    train_pixels(table, limit=4)
    assert (train_pixels(shutil.copytree(tmp_path / "a", tmp_path / "b") / "labels.csv") == first).all()
    assert len(decoded) == 24

    edited = tmp_path / "a/img/000.png"
    before = edited.stat()
    save(picture(99), edited)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (train_pixels(table) != first).any(axis=(1, 2, 3)).tolist() == [True] + [False] * 11
    assert len(decoded) == 25


def test_a_damaged_or_deleted_cache_changes_nothing(tmp_path, cache):
    table = write_table(tmp_path)
    first = train_pixels(table)
    for index, entry in enumerate(cache.glob("pixels/*/*")):
        content = entry.read_bytes()
        entry.write_bytes(content[:100] if index % 2 else content[:-1] + bytes([content[-1] ^ 1]))
    assert (train_pixels(table) == first).all()
    prepared = dataset("table", table)
    shutil.rmtree(cache)
    assert (prepared.pixels("train", Resize(16)) == first).all()


def test_large_arrays_are_mapped_from_disk(tmp_path, monkeypatch):
    table = write_table(tmp_path)
    in_memory = train_pixels(table)
    monkeypatch.setattr(pixels, "_MOST_ARRAY_BYTES", 0)
    mapped = train_pixels(table)
    assert isinstance(mapped, np.memmap) and (mapped == in_memory).all()


def test_the_cache_is_bounded():
    cache = Cache()
    for index in range(10):
        cache.put(str(index), bytes(9996))
        os.utime(cache._path(str(index)), (index, index))
    cache.trim(most_bytes=30_000)
    assert [index for index in range(10) if cache.get(str(index))] == [7, 8, 9]

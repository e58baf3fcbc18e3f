import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from bench import Refused
from bench.data.decoding import Picture, Resize
from tests.helpers import picture

pydicom, pillow_heif = pytest.importorskip("pydicom"), pytest.importorskip("pillow_heif")
PHOTO = picture(0, (320, 240))


def pixels(content):
    return Picture(content).resized(Resize(1000, "frame")).astype(int)


def jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:2")
    return buffer.getvalue()


def dicom(array, colours, bits=8, compressed=None):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.VLPhotographicImageStorage
    file.set_pixel_data(array, "RGB" if compressed else colours, bits)
    if compressed:
        file.file_meta.TransferSyntaxUID, file.PhotometricInterpretation = pydicom.uid.JPEGBaseline8Bit, colours
        file.PixelData = pydicom.encaps.encapsulate([compressed])
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def heic(image, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), quality=95, exif=exif.tobytes())
    return buffer.getvalue()


@pytest.mark.parametrize("colours", ["YBR_FULL_422", "YBR_FULL"])
def test_dicom_as_isic_2020_ships_it_has_the_colours_of_its_jpeg(colours):
    content = jpeg(PHOTO)
    assert abs(pixels(dicom(np.asarray(PHOTO), colours, compressed=content)) - pixels(content)).max() <= 1


def test_uncompressed_dicom():
    assert (pixels(dicom(np.asarray(PHOTO), "RGB")) == PHOTO).all()
    assert abs(pixels(dicom(np.asarray(PHOTO.convert("YCbCr")), "YBR_FULL")) - PHOTO).max() <= 3
    grey = np.array([[0, 4095]] * 2, np.uint16)
    assert pixels(dicom(grey, "MONOCHROME2", 12))[0, :, 0].tolist() == [0, 255]
    with pytest.raises(Refused, match="MONOCHROME1"):
        pixels(dicom(grey, "MONOCHROME1", 12))
    with pytest.raises(Refused, match="several frames"):
        pixels(dicom(np.stack([PHOTO, PHOTO]), "RGB"))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_heic_is_turned_upright_once(orientation, turns):
    assert abs(pixels(heic(PHOTO, orientation)) - np.rot90(PHOTO, turns)).mean() < 4


def test_files_that_are_cut_short_are_refused():
    for content in (heic(PHOTO), dicom(np.asarray(PHOTO), "YBR_FULL_422", compressed=jpeg(PHOTO))):
        for size in (140, len(content) // 2):
            with pytest.raises(Refused):
                pixels(content[:size])


def test_the_libraries_are_needed_only_for_their_files(monkeypatch):
    code = "import sys, bench.data.preparation; assert not {'pydicom', 'pillow_heif', 'openpyxl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    content = heic(PHOTO)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(Refused, match="pip install pillow_heif"):
        pixels(content)

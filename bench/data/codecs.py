"""DICOM and HEIC, which Pillow does not read. Their libraries are imported only when such a file is met."""

import io
import warnings

import numpy as np
from PIL import Image

from bench.errors import Refused, first_line, missing_library

SUFFIXES = (".dcm", ".dicom", ".heic", ".heif")
SEVERAL_PICTURES = "it holds several frames or pages; save the one to use as a file of its own"

_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")

# A file that cannot be used is refused in our own words.
warnings.filterwarnings("ignore", module="pydicom")


def open_other(content: bytes, most_pixels: int) -> Image.Image:
    try:
        if content[128:132] == b"DICM":
            return _dicom(content, most_pixels)
        if content[4:8] == b"ftyp" and content[8:12] in _HEIF_BRANDS:
            return _heic(content, most_pixels)
    except ImportError as error:
        raise missing_library("it", error) from None
    except (Refused, Image.DecompressionBombError, MemoryError):
        raise
    except Exception as error:  # these libraries have no error type of their own for a bad file
        raise Refused(f"it is damaged, or compressed in a way that cannot be read ({first_line(error)})") from None
    raise Refused("it is not a JPEG, PNG, TIFF, BMP, WebP, HEIC or DICOM image")


def _heic(content: bytes, most_pixels: int) -> Image.Image:
    """The primary picture, turned upright by the library."""
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(content))
    if file.size[0] * file.size[1] > most_pixels:
        raise Image.DecompressionBombError
    return Image.frombytes(file.mode, file.size, file.data, "raw", file.mode, file.stride)


def _dicom(content: bytes, most_pixels: int) -> Image.Image:
    import pydicom

    file = pydicom.dcmread(io.BytesIO(content))
    if "PixelData" not in file:
        raise Refused("it is a DICOM file without a picture, or one that is cut short")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise Refused(SEVERAL_PICTURES)
    if file.Rows * file.Columns > most_pixels:
        raise Image.DecompressionBombError
    colours = file.PhotometricInterpretation
    if not colours.startswith(("RGB", "YBR", "MONOCHROME2")) or file.PixelRepresentation:
        raise Refused(f"it is a DICOM scan ({colours}), whose look depends on a viewer's settings; save it as PNG")
    # The library's own conversion from YBR is far slower than Pillow's, and works on a copy in floats.
    pixels, found = pydicom.pixels.get_decoder(file.file_meta.TransferSyntaxUID).as_array(file, raw=True)
    if file.BitsStored != 8:
        pixels = np.rint(pixels * np.float32(255 / (2**file.BitsStored - 1)))
    image = Image.fromarray(pixels.astype(np.uint8, copy=False))
    is_ybr = str(found["photometric_interpretation"]).startswith("YBR_FULL")
    return Image.merge("YCbCr", image.split()) if is_ybr else image

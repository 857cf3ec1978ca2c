"""From a file's bytes to a picture. The format is told by content, since names are often wrong."""

import re
import warnings
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from uqtrain.images.pictures import (
    MAX_PIXELS,
    Picture,
    UnreadableError,
    check_size,
    depth_of,
    to_unit_range,
    unreadable_as,
)

HEAD_BYTES = 132
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_NEVER_DEEP = (b"\xff\xd8\xff", b"BM", b"GIF8", b"RIFF")
# Without its preamble, a file begins with the marker, or with one of the first elements of group 0002 or 0008.
_DICOM = re.compile(rb"(?s).{128}DICM|DICM\x02\0|\x02\0[\0-\x02]\0(?:UL|OB|UI|\x04\0\0\0)|\x08\0.\0|\0\x08\0.[A-Z]{2}")


def has_image_signature(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or bool(_DICOM.match(head))


def revision(head: bytes) -> str:
    """What the cache adds to the digest of a file that begins so. Change it for the kinds whose decoding changes."""
    is_8_bit = head.startswith(_NEVER_DEEP) or (head.startswith(b"\x89PNG") and not _is_deep_png(head))
    return "" if is_8_bit and not _DICOM.match(head) else "-2"


def decode(data: bytes) -> Picture:
    """The picture as a viewer would show it, or an `UnreadableError`."""
    if not data:
        raise UnreadableError("the file is empty")
    read = _read_with_pillow
    if _DICOM.match(data):
        from uqtrain.images.dicom import read_dicom

        read = read_dicom
    # Odd metadata is common and harmless.
    with warnings.catch_warnings(action="ignore"), unreadable_as("the image is damaged or truncated"):
        picture = read(data)
    if picture.ndim == 3 and (picture[..., 1:] == picture[..., :1]).all():
        picture = picture[..., 0]
    return np.ascontiguousarray(picture, dtype=np.float32)


def _read_with_pillow(data: bytes) -> Picture:
    with _open(data) as stored:
        check_size(*stored.size)
        if _is_stack(stored):
            raise UnreadableError("a stack of pages; save each slice as a file of its own")
        if (picture := _dim_colour(stored, data)) is not None:
            return picture
        white_is_zero = _is_white_is_zero(stored)
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to 255.
        picture = to_unit_range(np.asarray(image))
        return 1 - picture if white_is_zero else picture  # Pillow inverts only up to 8 bits.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else _grey_or_rgb(image), np.float32) / 255


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    """Films are often saved in colour. That is told several times sooner from their bytes than from floats."""
    colour = image.convert("RGB")
    red, green, blue = colour.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else colour


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise UnreadableError("not a PNG, JPEG, TIFF or DICOM image that can be read") from error
    except Image.DecompressionBombError as error:
        raise UnreadableError(f"its pixels are over the limit of {MAX_PIXELS:,}") from error


def _dim_colour(image: Image.Image, data: bytes) -> Picture | None:
    """The picture, if it has several channels of 16 bits and uses fewer. Pillow keeps only the top 8 of each."""
    tags = getattr(image, "tag_v2", {})
    is_deep = _is_deep_png(data) or 16 in tags.get(TiffImagePlugin.BITSPERSAMPLE, ())
    if not is_deep or image.mode not in {"RGB", "RGBA"}:
        return None
    import imagecodecs

    samples = imagecodecs.tiff_decode(data) if tags else imagecodecs.png_decode(data)
    planes = samples if tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 else np.moveaxis(samples, -1, 0)
    colours, alpha = (planes[:-1], planes[-1:]) if image.mode == "RGBA" else (planes[:3], None)
    if depth_of(colours) == 16:
        return None
    shades = to_unit_range(colours) * (1 if alpha is None else to_unit_range(alpha))
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return np.dstack([_upright(plane, orientation) for plane in shades])


def _upright(plane: np.ndarray, orientation: int) -> np.ndarray:
    image = Image.fromarray(plane)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def _is_deep_png(head: bytes) -> bool:
    return head.startswith(b"\x89PNG") and head[24:25] == b"\x10"  # The bit depth in its first chunk.


def _is_white_is_zero(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    return tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0


def _is_stack(image: Image.Image) -> bool:
    """Whether a TIFF has a second page as large as the first, rather than a thumbnail."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.is_animated:
        return False
    image.seek(1)
    second = image.size
    image.seek(0)
    return second == image.size

from io import BytesIO

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from tests.uqtrain.images.samples import dicom, encoded, every_form, film
from uqtrain.images import pictures
from uqtrain.images.decoding import decode
from uqtrain.images.pictures import UnreadableError, as_8_bit

GREY = film(0)
FORMS = every_form(GREY)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_picture(form):
    np.testing.assert_array_equal(as_8_bit(decode(FORMS[form])), GREY)


TWELVE = np.rint(GREY * (4095 / 255)).astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize(
    ("place", "value"), [(np.s_[0, 0], 65535), (np.s_[0, :3], 50000), (np.s_[:20], 65535)], ids=["dot", "hot", "border"]
)
def test_marks_do_not_darken_a_film_of_fewer_bits(bits, place, value):
    stored, expected = np.rint(GREY * ((2**bits - 1) / 255)).astype(np.uint16), GREY.copy()
    stored[place], expected[place] = value, 255
    for data in (encoded(stored), encoded(stored, "TIFF"), dicom(stored)):
        np.testing.assert_array_equal(as_8_bit(decode(data)), expected)


def test_a_small_bright_object_is_no_mark():
    stored = TWELVE.copy()
    stored[:6, :6] = np.linspace(10_000, 60_000, 36).reshape(6, 6)
    np.testing.assert_allclose(decode(encoded(stored)), stored / 65535, atol=1e-6)


def tiff(samples, **options):
    buffer = BytesIO()
    tifffile.imwrite(buffer, samples, photometric="rgb", **options)
    return buffer.getvalue()


def test_channels_of_12_bits_in_16():
    colour = np.dstack([TWELVE, TWELVE // 2, 4095 - TWELVE])
    opaque = np.full_like(TWELVE, 65535)
    forms = [
        imagecodecs.png_encode(colour),
        imagecodecs.png_encode(np.dstack([colour, opaque])),
        tiff(colour, byteorder=">", compression="zlib"),
        tiff(colour.transpose(2, 0, 1), planarconfig="separate"),
        tiff(np.rot90(colour), extratags=[(0x0112, "H", 1, 6)]),
        dicom(colour, "RGB"),
    ]
    for data in forms:
        np.testing.assert_allclose(decode(data), colour / 4095, atol=1e-6)
    for grey in (np.dstack([TWELVE] * 3), np.dstack([TWELVE, opaque])):
        np.testing.assert_array_equal(decode(imagecodecs.png_encode(grey)), decode(encoded(TWELVE)))
    np.testing.assert_allclose(decode(imagecodecs.png_encode(colour * 16)), colour / 4095, atol=1 / 255)


def test_colour_is_kept_and_transparency_is_black():
    pixels = np.array([[[255, 0, 0, 255], [255, 255, 255, 0]]], np.uint8)
    assert decode(encoded(pixels)).tolist() == [[[1, 0, 0], [0, 0, 0]]]


def test_dicom_without_a_preamble():
    file = pydicom.dcmread(BytesIO(dicom(GREY)))
    del file.file_meta
    file.preamble = None
    bare = BytesIO()
    file.save_as(bare, implicit_vr=True)
    np.testing.assert_array_equal(as_8_bit(decode(bare.getvalue())), GREY)


def test_ct_without_a_window_spans_its_values_but_not_its_padding():
    stored = np.array([[-2000, 0], [500, 1000]], np.int16)
    data = dicom(stored, RescaleSlope=1, RescaleIntercept=-1024, PixelPaddingValue=-2000)
    assert decode(data).tolist() == [[0, 0], [0.5, 1]]


def test_lookup_table_wins_over_the_window():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4, 0, 8])
    table.add_new("LUTData", "US", [0, 10, 200, 255])
    data = dicom(np.array([[0, 1], [2, 3]], np.uint8), VOILUTSequence=[table], WindowCenter=9, WindowWidth=2)
    assert as_8_bit(decode(data)).tolist() == [[0, 10], [200, 255]]


def test_empty_window_and_rescale_are_ignored():
    data = dicom(GREY, WindowCenter=0, WindowWidth=0, RescaleSlope=None, RescaleIntercept=None)
    np.testing.assert_array_equal(as_8_bit(decode(data)), GREY)


UNREADABLE = {
    "empty": b"",
    "not a PNG": b"<html>",
    "truncated": encoded(GREY)[:300],
    "3 frames": dicom(np.stack([GREY] * 3)),
    "pixels are cut short": dicom(GREY)[:-100],
    "stack of pages": encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]),
    "NaN": encoded(np.full((2, 2), np.nan, np.float32), "TIFF"),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_unreadable_files_say_why(reason):
    with pytest.raises(UnreadableError, match=reason):
        decode(UNREADABLE[reason])


@pytest.mark.parametrize("form", ["8-bit", "monochrome2"])
def test_pixel_limit(form, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 100)
    with pytest.raises(UnreadableError, match="56 × 48 pixels is over the limit"):
        decode(FORMS[form])


def test_real_files_all_decode(shared_data):
    found = shared_data / "images-as-found"
    decoded = {path.name: decode(path.read_bytes()) for path in found.rglob("*.*") if path.suffix != ".csv"}
    assert len(decoded) == 15
    assert all(0 <= p.min() < p.max() <= 1 and p.std() > 0.05 for p in decoded.values())
    assert decoded["landscape_6.jpg"].shape == (450, 600, 3)
    monochrome1 = decoded["RG1_J2KI.dcm"]
    assert monochrome1[900:1100, 880:960].mean() > monochrome1[500:700, 500:600].mean()  # Spine, lung.

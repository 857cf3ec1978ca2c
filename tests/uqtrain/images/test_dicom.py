"""DICOM as devices write it, held against known pictures and against DCMTK."""

import shutil
import subprocess
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from tests.uqtrain.images.samples import dicom, film
from uqtrain.images.decoding import decode, has_image_signature
from uqtrain.images.pictures import UnreadableError, as_8_bit

needs_dcmtk = pytest.mark.skipif(not shutil.which("dcm2pnm"), reason="DCMTK is not installed")

GREY = film(0)
COLOUR = np.dstack([film(0), film(1), film(2)])
TWELVE = np.rint(GREY * (4095 / 255)).astype(np.uint16)
SIGNED = TWELVE.astype(np.int16) - 2048
CURVE = np.linspace(0, 1, 4096) ** 0.5
CURVED = 255 * CURVE[TWELVE]
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
HALF_WINDOW = {"WindowCenter": 0, "WindowWidth": 2048}
RESCALE = {"RescaleSlope": 1, "RescaleIntercept": -2048}
HALF_WINDOWED = np.clip(SIGNED / 2048 + 0.5, 0, 1) * 255
SHADES = np.random.default_rng(0).integers(0, 256, (256, 3))


def item(**elements):
    holder = pydicom.Dataset()
    holder.update(elements)
    return [holder]


def table(bits, *, says=None, first=0, form="<u2", curve=CURVE):
    entries = np.rint(curve * (2**bits - 1))
    (holder,) = item()
    holder.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(curve) % 2**16, first, says or bits])
    holder.add_new("LUTData", *(("OW", entries.astype(form).tobytes()) if form else ("US", list(map(int, entries)))))
    return [holder]


def edited(data, drop=(), **elements):
    file, buffer = pydicom.dcmread(BytesIO(data)), BytesIO()
    for keyword in drop:
        del file[keyword]
    for keyword, value in elements.items():
        file[keyword] = value if isinstance(value, pydicom.DataElement) else pydicom.DataElement(keyword, *value)
    file.save_as(buffer)
    return buffer.getvalue()


def grey(pixels=TWELVE, photometric="MONOCHROME2", **elements):
    return dicom(pixels, photometric, bits=12, **elements)


def with_palette(pixels, entries, says, form="<u2"):
    elements = {}
    for colour, channel in zip(("Red", "Green", "Blue"), entries.T, strict=True):
        elements[f"{colour}PaletteColorLookupTableDescriptor"] = ("US", [len(entries), 0, says])
        elements[f"{colour}PaletteColorLookupTableData"] = ("OW", channel.astype(form).tobytes())
    return edited(dicom(pixels, "PALETTE COLOR"), **elements)


def enhanced(sequence):
    groups = item(PixelValueTransformationSequence=item(**RESCALE), FrameVOILUTSequence=item(**HALF_WINDOW))
    return grey(SOPClassUID=uid.EnhancedCTImageStorage, NumberOfFrames=1, **{sequence: groups})


# The file, its picture from 0 to 255, and the options with which DCMTK shows that, or None where it does not.
CASES = {
    "no window": (grey(), GREY, ""),
    "window": (grey(**RESCALE, **HALF_WINDOW), HALF_WINDOWED, "+Wi 1"),
    "empty function": (grey(**WINDOW, VOILUTFunction=""), GREY, "+Wi 1"),
    "sigmoid": (grey(SIGNED, **HALF_WINDOW, VOILUTFunction="SIGMOID"), 255 / (1 + np.exp(-SIGNED / 512)), "+Wi 1"),
    "exact": (
        grey(
            RescaleSlope=0.001, RescaleIntercept=0, WindowCenter=2.048, WindowWidth=2.048, VOILUTFunction="LINEAR_EXACT"
        ),
        HALF_WINDOWED,
        None,
    ),
    "threshold": (grey(WindowCenter=2000, WindowWidth=1), 255 * (TWELVE > 1999), "+Wi 1"),
    "falling slope": (grey(RescaleSlope=-1, RescaleIntercept=4095, **WINDOW), 255 - GREY, "+Wi 1"),
    "slope of zero": (grey(RescaleSlope=0, RescaleIntercept=0, **WINDOW), GREY, "+Wi 1"),
    "table of 8 bits": (grey(VOILUTSequence=table(8, form=None)), CURVED, "+Wl 1"),
    "packed table": (grey(VOILUTSequence=table(8, form="u1")), CURVED, "+Wl 1"),
    "table of 14 bits": (grey(VOILUTSequence=table(14), **WINDOW), CURVED, "+Wl 1"),
    "table of 65,536": (dicom(TWELVE * 16, VOILUTSequence=table(16, curve=CURVE.repeat(16))), CURVED, "+Wl 1"),
    "short table": (grey(VOILUTSequence=table(12, first=1024, curve=CURVE[::2] ** 2)), HALF_WINDOWED, "+Wl 1"),
    "signed table": (grey(SIGNED, VOILUTSequence=table(12, first=-2048)), CURVED, "+Wl 1"),
    "signed start as unsigned": (grey(**RESCALE, VOILUTSequence=table(12, first=63488)), CURVED, "+Wl 1"),
    "overstated depth": (grey(VOILUTSequence=table(12, says=16)), CURVED, "+Wl 1 --ignore-vlut-depth"),
    "understated depth": (grey(VOILUTSequence=table(16, says=12)), CURVED, "+Wl 1 --ignore-vlut-depth"),
    "modality table": (grey(ModalityLUTSequence=table(12)), CURVED, ""),
    "modality table and window": (grey(ModalityLUTSequence=table(12), **WINDOW), CURVED, "+Wi 1"),
    "both tables": (
        grey(ModalityLUTSequence=table(12), VOILUTSequence=table(10, curve=CURVE**4)),
        GREY,
        "+Wl 1",
    ),
    "angiogram": (
        grey(SOPClassUID=uid.XRayAngiographicImageStorage, ModalityLUTSequence=table(12), **WINDOW),
        GREY,
        "+Wi 1",
    ),
    "monochrome1": (grey(TWELVE, "MONOCHROME1"), 255 - GREY, ""),
    "inverse": (grey(PresentationLUTShape="INVERSE"), 255 - GREY, ""),
    "monochrome1 and inverse": (grey(TWELVE, "MONOCHROME1", PresentationLUTShape="INVERSE"), 255 - GREY, ""),
    "monochrome1 and identity": (grey(TWELVE, "MONOCHROME1", PresentationLUTShape="IDENTITY"), GREY, ""),
    "bits at the top": (dicom(TWELVE << 4, BitsStored=12, HighBit=15), GREY, ""),
    "shared groups": (enhanced("SharedFunctionalGroupsSequence"), HALF_WINDOWED, "+Ww 0 2048"),
    "groups by frame": (enhanced("PerFrameFunctionalGroupsSequence"), HALF_WINDOWED, None),
    "palette": (with_palette(GREY, SHADES * 257, 16), SHADES[GREY], ""),
    "dark palette": (with_palette(GREY, SHADES * 15, 16), SHADES[GREY] * 15 / 257, ""),
    "palette of 8 bits": (with_palette(GREY, SHADES, 8, "u1"), SHADES[GREY], ""),
    "palette of 8 bits in 16": (with_palette(GREY, SHADES, 16), SHADES[GREY], None),
    "long palette": (with_palette(TWELVE, SHADES.repeat(16, 0), 8, "u1"), SHADES[TWELVE // 16], ""),
    "colour without planes": (edited(dicom(COLOUR, "RGB"), drop=["PlanarConfiguration"]), COLOUR, None),
    "few elements": (edited(dicom(GREY), drop=["SamplesPerPixel", "PhotometricInterpretation"]), GREY, None),
    "no preamble": (grey()[132:], GREY, ""),
    "marker without preamble": (grey()[128:], GREY, None),
}


def run_dcmtk(command, data, folder):
    (folder / "in").write_bytes(data)
    subprocess.run([*command.split(), folder / "in", folder / "out"], check=True, capture_output=True)
    return (folder / "out").read_bytes()


def assert_shows(data, expected, within=1.0):
    np.testing.assert_allclose(255 * decode(data), expected, atol=within)


@pytest.mark.parametrize("case", CASES)
def test_each_file_gives_its_picture(case):
    data, expected, _ = CASES[case]
    assert has_image_signature(data[:132])
    assert_shows(data, expected)


@needs_dcmtk
@pytest.mark.parametrize("case", [case for case, (*_, options) in CASES.items() if options is not None])
def test_dcmtk_shows_the_same(case, tmp_path):
    data, _, options = CASES[case]
    # DCMTK rounds down, once for each table.
    assert_shows(data, np.asarray(Image.open(BytesIO(run_dcmtk(f"dcm2pnm {options}", data, tmp_path)))), 1.5)


LOSSLESS = ["dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmconv -F", "dcmconv -F +tb", "dcmcrle", "dcmcjpls"]
LOSSLESS += ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6 +fs 1"]


@needs_dcmtk
@pytest.mark.parametrize("command", LOSSLESS)
def test_lossless_forms_change_no_pixel(command, tmp_path):
    for data in (CASES["signed table"][0], CASES["palette"][0], dicom(COLOUR, "RGB"), dicom(GREY, BitsAllocated=8)):
        np.testing.assert_array_equal(decode(run_dcmtk(command, data, tmp_path)), decode(data))


@needs_dcmtk
@pytest.mark.parametrize("command", ["dcmcjpeg +eb", "dcmcjpeg +ee", "dcmcjpeg +ee +cr", "dcmcjpls +en"])
def test_lossy_forms_are_decoded_as_dcmtk_does(command, tmp_path):
    for data in (grey(), dicom(COLOUR, "RGB")):
        packed = run_dcmtk(command, data, tmp_path)
        unpacked = run_dcmtk("dcmdjpls" if "jpls" in command else "dcmdjpeg", packed, tmp_path)
        assert_shows(packed, 255 * decode(unpacked), 2.5)


@needs_dcmtk
@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "dcmcjpeg +ee", "dcmcjpls", "dcmcrle", None])
def test_damage_gives_a_picture_or_our_own_reason(command, tmp_path):
    whole = run_dcmtk(command, grey(), tmp_path) if command else grey(syntax=uid.JPEG2000Lossless)
    rng, start = np.random.default_rng(0), whole.index(b"\xe0\x7f\x10\0")
    for place in rng.integers(start - 100, start + 150, 40):
        with suppress(UnreadableError):
            assert np.isfinite(decode(whole[:place] + rng.bytes(2) + whole[place + 2 :])).all()
    file = pydicom.dcmread(BytesIO(whole))
    frame = pydicom.encaps.get_frame(file.PixelData, 0)
    file["PixelData"].value = pydicom.encaps.encapsulate([frame[: len(frame) // 2]])
    with pytest.raises(UnreadableError, match=r"^a DICOM file whose compressed image is damaged"):
        decode(edited(whole, PixelData=file["PixelData"]))
    with pytest.raises(UnreadableError, match="cut short"):
        decode(whole[:-200])


def test_a_segmented_palette_is_expanded():
    ramp = np.array([0, 1, 0, 1, 255, 0xFFFF], "<u2").tobytes()  # One entry of 0, then a line of 255 up to white.
    elements = {}
    for colour in ("Red", "Green", "Blue"):
        elements[f"{colour}PaletteColorLookupTableDescriptor"] = ("US", [256, 0, 16])
        elements[f"Segmented{colour}PaletteColorLookupTableData"] = ("OW", ramp)
    assert_shows(edited(dicom(GREY, "PALETTE COLOR"), **elements), GREY)


def test_floating_point_pixels_are_read():
    values = {"FloatPixelData": ("OF", (GREY / 255).astype("<f4").tobytes()), "BitsAllocated": ("US", 32)}
    assert_shows(
        edited(dicom(GREY), drop=["PixelData", "BitsStored", "HighBit", "PixelRepresentation"], **values), GREY
    )


REFUSED = {
    "lookup table is incomplete": grey(VOILUTSequence=item(LUTExplanation="soft")),
    "palette is incomplete": dicom(GREY, "PALETTE COLOR"),
    "WindowWidth is not a number": grey(WindowCenter=9, WindowWidth=7777).replace(b"7777.0", b"7777,0"),
    "4 channels": edited(grey(), SamplesPerPixel=("US", 4)),
    "header lacks Rows": edited(grey(), drop=["Rows"]),
    "without its pixels": edited(grey(), drop=["PixelData"]),
    r"not read \(MPEG2": grey(syntax=uid.MPEG2MPML),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_cause(reason):
    with pytest.raises(UnreadableError, match=f"^a DICOM file .*{reason}"):
        decode(REFUSED[reason])


@pytest.mark.filterwarnings("ignore")
def test_every_single_image_among_pydicoms_own_files_is_read():
    # Listed from the folder, since pydicom's own function would download more.
    files = sorted((Path(pydicom.__file__).parent / "data" / "test_files").glob("*.dcm"))
    damaged = {"MR_truncated.dcm", "JPEG2000-embedded-sequence-delimiter.dcm"}
    pictures = {}
    for path in files:
        file = pydicom.dcmread(path, force=True)
        is_one_image = "PixelData" in file and "Rows" in file and str(file.get("NumberOfFrames", 1)) == "1"
        if is_one_image and path.name not in damaged:
            pictures[path.stem] = decode(path.read_bytes())
        else:
            with pytest.raises(UnreadableError, match=r"^(a DICOM file|not a PNG)"):
                decode(path.read_bytes())
    assert len(pictures) > 40
    assert len({as_8_bit(picture).tobytes() for name, picture in pictures.items() if name.startswith("MR_small")}) == 1

"""Small pictures, files and a backbone for the tests."""

from io import BytesIO

import numpy as np
from PIL import Image

from uqtrain.images import Backbone

TINY = "tests.uqtrain.images.samples:tiny_backbone"
STAGED = "tests.uqtrain.images.samples:staged_backbone"


def film(seed, size=(56, 48)):
    """A smooth 8-bit picture that differs for every seed."""
    coarse = np.random.default_rng(seed).integers(20, 236, (6, 6), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))


def encoded(pixels, kind="PNG", **options):
    buffer = BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else encoded(data))
    return path


def dicom(pixels, photometric="MONOCHROME2", bits=None, syntax=None, **elements):
    import imagecodecs
    import pydicom

    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    file.update(elements)
    if syntax:  # Whatever it names, the pixels are JPEG 2000.
        frame = imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", bitspersample=file.BitsStored, reversible=True)
        file.add_new("PixelData", "OB", pydicom.encaps.encapsulate([frame]))
        file.file_meta.TransferSyntaxUID = syntax
    buffer = BytesIO()
    file.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def every_form(grey):
    """One picture as the bytes of each kind of file."""
    import pydicom

    image = Image.fromarray(grey)
    deep, twelve = grey.astype(np.uint16) * 257, np.rint(grey * (4095 / 255)).astype(np.uint16)
    turned = Image.Exif()
    turned[0x0112] = 6
    return {
        "8-bit": encoded(grey),
        "16-bit": encoded(deep),
        "12-in-16-bit": encoded(twelve),
        "rgb": encoded(image.convert("RGB")),
        "rgba": encoded(image.convert("RGBA")),
        "grey-alpha": encoded(image.convert("LA")),
        "palette": encoded(image.convert("P")),
        "exif": encoded(image.transpose(Image.Transpose.ROTATE_90), exif=turned),
        "exif-tiff": encoded(image.transpose(Image.Transpose.ROTATE_90), "TIFF", exif=turned),
        "16-bit-tiff": encoded(deep, "TIFF"),
        "big-endian-tiff": encoded(deep.astype(">u2"), "TIFF"),
        "white-is-zero-tiff": encoded(65535 - deep, "TIFF", tiffinfo={262: 0}),
        "float-tiff": encoded((grey / 255).astype(np.float32), "TIFF"),
        "monochrome2": dicom(twelve, bits=12),
        "monochrome1": dicom(4095 - twelve, "MONOCHROME1", bits=12),
        "monochrome1-16-bit": dicom(65535 - deep, "MONOCHROME1"),
        "rgb-dicom": dicom(np.dstack([grey] * 3), "RGB"),
        "jpeg-2000-dicom": dicom(twelve, bits=12, syntax=pydicom.uid.JPEG2000Lossless),
        "windowed-ct": dicom(
            grey.astype(np.int16) * 2 - 100,
            RescaleSlope=2,
            RescaleIntercept=-1000,
            WindowCenter=[-689.5, 40],
            WindowWidth=[1021, 400],
        ),
    }


def shrink(picture):
    grey = picture if picture.ndim == 2 else picture.mean(axis=2)
    return np.asarray(Image.fromarray(grey).resize((16, 16)))[None] * 2 - 1


def tiny_backbone():
    import torch
    from torch import nn

    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Conv2d(1, 2, 8, 8), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten())
    return Backbone(module, shrink)


def staged_backbone():
    """Three stages with batch normalisation, for images of any size."""
    import torch
    from torch import nn

    with torch.random.fork_rng():
        torch.manual_seed(0)
        stages = [nn.Sequential(nn.Conv2d(before, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()) for before in (1, 8, 8)]
    return Backbone(nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten()), shrink)


def striped_films(folder, count):
    """A labels file of noisy stripes. Their direction is the class, which a random network's features hardly show."""
    rng, (down, across) = np.random.default_rng(0), np.mgrid[:20, :20]
    lines = ["path,label,findings,patient"]
    for number in range(count):
        is_upright, is_bright = number % 2, number % 3 == 0
        stripes = np.sin((across if is_upright else down) + rng.uniform(0, 6)) * rng.uniform(5, 80)
        pixels = stripes + 100 + 50 * is_bright + rng.normal(0, 35, stripes.shape)
        write(folder / f"{number}.png", pixels.clip(0, 255).astype(np.uint8))
        findings = "|".join(["upright"] * is_upright + ["bright"] * is_bright) or "No Finding"
        lines.append(f"{number}.png,{'upright' if is_upright else 'lying'},{findings},{number // 2}")
    return write(folder / "labels.csv", "\n".join(lines).encode())

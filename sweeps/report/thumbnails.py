"""Small pictures of the images behind some rows, where those are still on this machine."""

import io
from collections.abc import Collection

from sweeps.definition.reading import image_source
from sweeps.definition.spec import Data
from uqtrain.errors import InputError

_SIDE = 512  # Enough to judge a label when it is enlarged.


def thumbnails(data: Data, ids: Collection[str]) -> dict[str, bytes]:
    """JPEG files by id."""
    if data.images is None:
        return {}
    from PIL import Image

    from uqtrain.images.decoding import decode
    from uqtrain.images.listing import list_unlabelled
    from uqtrain.images.pictures import UnreadableError, as_8_bit

    try:
        names, paths = list_unlabelled(image_source(data))
    except InputError:
        return {}
    pictures = {}
    for name, path in zip(names, paths, strict=True):
        try:
            picture = decode(path.read_bytes()) if name in ids else None
        except (UnreadableError, OSError):
            continue
        if picture is not None:
            buffer, image = io.BytesIO(), Image.fromarray(as_8_bit(picture))
            image.thumbnail((_SIDE, _SIDE))
            image.save(buffer, "JPEG")
            pictures[name] = buffer.getvalue()
    return pictures

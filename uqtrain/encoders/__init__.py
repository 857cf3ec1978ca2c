"""From a user's input to numbers. There is an encoder for each kind of input."""

from typing import Any

from uqtrain import plugins
from uqtrain.encoders.encoder import Cases, Encoded, Encoder, NewRows
from uqtrain.encoders.images import ImageEncoder
from uqtrain.encoders.images_with_columns import ImagesWithColumnsEncoder
from uqtrain.encoders.tables import TableEncoder

__all__ = ["Cases", "Encoded", "Encoder", "NewRows", "get_encoder", "load_encoder"]

_ENCODERS = {
    "features": Encoder,
    "table": TableEncoder,
    "images": ImageEncoder,
    "images_with_columns": ImagesWithColumnsEncoder,
}


def get_encoder(kind: str) -> type[Encoder]:
    """Return a built-in encoder, or the subclass of `Encoder` at an import path."""
    return _ENCODERS.get(kind) or plugins.resolve_subclass(kind, Encoder)


def load_encoder(encoding: dict[str, Any]) -> Encoder:
    """Return the fitted encoder whose state a data set, a sweep or a model has stored."""
    return get_encoder(encoding["kind"])(encoding)

"""What a backbone is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from uqtrain.images.pictures import Picture, as_8_bit

if TYPE_CHECKING:
    import torch

_MAX_ASPECT = 8


@dataclass(frozen=True)
class Backbone:
    """A backbone turns images into features, with a network and the preprocessing that it was trained with.

    Args:
        module: It maps `[batch, channels, height, width]` to features `[batch, features]`.
        preprocess: It maps a picture to an array or tensor `[channels, height, width]` of one fixed size.
            A picture is float32 from 0 (black) to 1 (white), `[height, width]` if it is grey and
            `[height, width, 3]` if not.

    Examples:
        >>> from torch import nn
        >>> def preprocess(picture):
        ...     grey = picture if picture.ndim == 2 else picture.mean(axis=2)
        ...     return np.asarray(Image.fromarray(grey).resize((64, 64)))[None]
        >>> backbone = Backbone(nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten()), preprocess)
        >>> backbone.preprocess(np.zeros((300, 200), np.float32)).shape
        (1, 64, 64)
    """

    module: torch.nn.Module
    preprocess: Callable[[Picture], np.ndarray | torch.Tensor]

    def input_for(self, picture: Picture) -> np.ndarray:
        return np.asarray(self.preprocess(picture)).astype(np.float32, copy=False)


def as_image(picture: Picture) -> Image.Image:
    """Libraries enlarge before they crop, which would blow a thin strip up to gigabytes, so only its middle is kept."""
    height, width = picture.shape[:2]
    top, left = (max(0, side - _MAX_ASPECT * min(height, width)) // 2 for side in (height, width))
    return Image.fromarray(as_8_bit(picture[top : height - top, left : width - left]))

"""The views of `uqtrain.images.augmentation`, drawn anew for every step and made on the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from uqtrain.images.augmentation import CONTRAST, DEGREES, LOG_GAMMA, SHIFT, ZOOM

__all__ = ["augment_batch"]


def augment_batch(images: Tensor, strength: float) -> Tensor:
    """For `[batch, channels, size, size]` from 0 to 1."""
    angle, zoom, right, down, gamma, contrast = strength * (2 * torch.rand(6, len(images), device=images.device) - 1)
    angle, zoom = angle * math.radians(DEGREES), 1 + zoom * ZOOM
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    affine = torch.stack([cos, sin, 2 * SHIFT * right, -sin, cos, 2 * SHIFT * down], 1).view(-1, 2, 3)
    gamma, contrast = (gamma * LOG_GAMMA).exp().view(-1, 1, 1, 1), (1 + contrast * CONTRAST).view(-1, 1, 1, 1)
    toned = 0.5 + (images**gamma - 0.5) * contrast
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(toned, grid, align_corners=False).clamp(0, 1)

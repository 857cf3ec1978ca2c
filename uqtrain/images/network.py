"""A backbone on a device."""

import numpy as np
import torch

from uqtrain.images.backbones import Backbone

__all__ = ["Network"]


class Network:
    def __init__(self, backbone: Backbone, state: dict[str, np.ndarray], device: str) -> None:
        self.backbone, self.device = backbone, device
        self._layout = torch.channels_last if device == "cpu" else torch.contiguous_format
        # `torch.tensor` copies: arrays that were sent from another process may be read-only.
        backbone.module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        backbone.module.eval().to(device)

    @torch.inference_mode()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """From `[batch, channels, height, width]` to `[batch, features]`."""
        batch = torch.from_numpy(inputs).to(self.device, memory_format=self._layout)
        # TF32 keeps three digits, so features would depend on the device and on the size of the batch.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            try:
                features = self.backbone.module(batch)
            except RuntimeError:
                if self._layout == torch.contiguous_format:
                    raise
                self._layout = torch.contiguous_format  # A module that calls `view` needs this layout.
                return self(inputs)
        return features.float().cpu().numpy()

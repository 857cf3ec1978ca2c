"""A backbone on a device."""

import numpy as np
import torch

from uqtrain.devices import is_cuda_error, is_out_of_memory, send, without_tf32
from uqtrain.images.backbones import Backbone
from uqtrain.images.memory import reuse_memory_for


class Network:
    """Turns preprocessed images into features. When memory runs out it halves its batch, and keeps it so."""

    def __init__(self, backbone: Backbone, state: dict[str, np.ndarray], device: str) -> None:
        self.backbone, self.device = backbone, device
        self._channels_last = device == "cpu"  # This layout is faster there.
        self._batch_limit: int | None = None
        # `torch.tensor` copies: arrays that were sent from another process may be read-only.
        backbone.module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        backbone.module.eval().to(device)
        if device == "cpu":
            reuse_memory_for(self)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """From `[batch, channels, height, width]` to `[batch, features]`."""
        parts, done = [], 0
        while done < len(inputs):
            batch = inputs[done:][: self._batch_limit]
            # The loop tries again outside the handler, whose traceback holds the failed pass's tensors.
            try:
                parts.append(self._features(batch))
                done += len(batch)
            except (RuntimeError, MemoryError) as error:
                if is_out_of_memory(error):
                    if len(batch) == 1:
                        raise
                    self._batch_limit = len(batch) // 2
                elif self._channels_last and not is_cuda_error(error):
                    self._channels_last = False  # A module that calls `view` needs the usual layout.
                else:
                    raise
        return np.concatenate(parts)

    @torch.inference_mode()
    def _features(self, inputs: np.ndarray) -> np.ndarray:
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        batch = send(inputs, self.device).to(memory_format=layout)
        with without_tf32(self.device):  # Or features would depend on the device and on the size of the batch.
            return self.backbone.module(batch).float().cpu().numpy()

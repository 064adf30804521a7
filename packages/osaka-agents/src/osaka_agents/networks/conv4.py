"""Conv4: four blocks of convolution, batch norm, ReLU and max pooling, then a linear head."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from osaka_agents.backend.precision import get_activation_dtype
from osaka_agents.networks.convolution import convolve_groups
from osaka_agents.networks.layout import Shape
from osaka_agents.networks.network import Network
from osaka_agents.networks.winograd import is_winograd_faster
from osaka_agents.networks.winograd_blocks import BLOCK_COUNT as BLOCK_COUNT
from osaka_agents.networks.winograd_blocks import EPSILON, Patches, WinogradBlocks

MIN_SIDE = 2**BLOCK_COUNT


class Conv4(Network):
    """The network of the OSAKA paper. Batch norm always uses the current batch's statistics.

    Convolutions have no bias, since batch norm cancels it, and pooling comes before ReLU, with
    which it commutes. Seeds are the groups of a channels-last convolution.

    Args:
        shape: `(channels, height, width)` of one image, with sides of at least `MIN_SIDE`.
        outputs: The width of the head.
        filters: The channel count of each block.
        device: The device of the weights.
        dtype: The dtype of the weights.
    """

    batched_devices = ("cuda",)

    def __init__(
        self, shape: Shape, outputs: int, filters: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        channels, height, width = shape
        shapes: dict[str, Shape] = {}
        for block in range(BLOCK_COUNT):
            shapes[f"conv{block}.weight"] = (filters, filters if block else channels, 3, 3)
            shapes[f"norm{block}.weight"] = shapes[f"norm{block}.bias"] = (filters,)
        features = filters * (height >> BLOCK_COUNT) * (width >> BLOCK_COUNT)
        super().__init__(shapes, (outputs, features), device, dtype)
        self._winograd = (
            WinogradBlocks(height, width, dtype) if is_winograd_faster(device) else None
        )

    def prepare_inputs(self, x: Tensor) -> Tensor | Patches:
        """Convert `(seeds, batch, channels, height, width)` images for the first block."""
        dtype = get_activation_dtype(self.dtype)
        if self._winograd and len(x) == 1 and dtype == self.dtype:
            return self._winograd.extract_patches(self._to_floats(x[0].permute(1, 2, 3, 0)))
        pixels = self._to_floats(x.permute(1, 3, 4, 0, 2).contiguous()).to(dtype)
        return pixels.flatten(3).permute(0, 3, 1, 2)

    def compute_features(self, weights: Mapping[str, Tensor], inputs: Tensor | Patches) -> Tensor:
        """Return the last block's maps, flattened to `(seeds, batch, features)`."""
        return self.compute_maps(weights, inputs)[-1].flatten(2).to(self.dtype)

    def compute_maps(self, weights: Mapping[str, Tensor], inputs: Tensor | Patches) -> list[Tensor]:
        """Return each block's output, as `(seeds, batch, filters, height, width)`."""
        if isinstance(inputs, Patches):
            assert self._winograd is not None
            return self._winograd.compute_maps(weights, inputs)
        maps, outputs = inputs, []
        for block in range(BLOCK_COUNT):
            kernel = weights[f"conv{block}.weight"]
            scale, shift = (weights[f"norm{block}.{role}"].flatten() for role in ("weight", "bias"))
            maps = convolve_groups(maps, _pack_kernel(kernel, maps.dtype))
            maps = functional.batch_norm(maps, None, None, scale, shift, training=True, eps=EPSILON)
            maps = functional.max_pool2d(maps, 2).relu()
            outputs.append(maps.unflatten(1, kernel.shape[:2]).transpose(0, 1))
        return outputs


def _pack_kernel(kernel: Tensor, dtype: torch.dtype) -> Tensor:
    """Merge the seed axis into the filter axis of a channels-last kernel, with one copy."""
    permuted = kernel.permute(0, 1, 3, 4, 2)
    packed = permuted.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return packed.flatten(0, 1).permute(0, 3, 1, 2)

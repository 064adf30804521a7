"""Conv4's blocks with running statistics, so that an image's output ignores the rest of its batch.

Maps have shape `(seeds, batch, channels, height, width)`, in any memory format.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from osaka_agents.backend.precision import get_activation_dtype
from osaka_agents.networks.convolution import convolve_groups
from osaka_agents.networks.winograd import Conv3x3, is_winograd_faster
from osaka_agents.networks.winograd_blocks import BLOCK_COUNT, EPSILON

Tensors = Mapping[str, Tensor]


class Blocks:
    """Applies one block at a time, with its normalization folded into the kernel.

    Block `b` has three statistics: `patch{b}`, the mean 3x3 patch of its input, and `mean{b}` and
    `square{b}`, the first two moments of its convolution. The convolution is centered by its
    response to the mean patch, which stays exact when the kernel is updated.

    Args:
        image_shape: `(channels, height, width)` of one image.
        device: The device of the weights.
        dtype: The dtype of the weights.
    """

    def __init__(
        self, image_shape: tuple[int, ...], device: torch.device, dtype: torch.dtype
    ) -> None:
        _, height, width = image_shape
        self._winograd = {
            block: Conv3x3(height >> block, width >> block, dtype)
            for block in range(1, BLOCK_COUNT if is_winograd_faster(device) else 0)
        }

    def compute_maps(
        self, weights: Tensors, statistics: Tensors, maps: Tensor, blocks: range
    ) -> list[Tensor]:
        """Return `maps`, which is the input of the first of `blocks`, and each block's output."""
        outputs = [maps]
        for block in blocks:
            kernel, bias = _fold_normalization(weights, statistics, block)
            pooled = self._convolve_and_pool(outputs[-1], kernel, block)
            outputs.append((pooled + bias.to(pooled.dtype)[:, None, :, None, None]).relu_())
        return outputs

    def _convolve_and_pool(self, maps: Tensor, kernel: Tensor, block: int) -> Tensor:
        dtype = get_activation_dtype(kernel.dtype)
        if self._winograd and len(maps) == 1 and dtype == kernel.dtype:
            convolve = self._winograd[block] if block else _convolve_patches
            output = convolve(maps[0].permute(2, 3, 0, 1), kernel[0])
            # Each pair of rows is a channels-last image, whose channels are images and filters.
            height, width, *channels = output.shape
            strips = (output[:-1] if height % 2 else output).reshape(height // 2, 2, width, -1)
            pooled = _pool_maps(strips.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            return pooled.view(1, height // 2, width // 2, *channels).permute(0, 3, 4, 1, 2)
        pooled = _pool_maps(_convolve_seeds(maps.to(dtype), kernel.to(dtype)))
        return pooled.unflatten(1, kernel.shape[:2]).transpose(0, 1)


def compute_block_moments(weights: Tensors, maps: Tensor, block: int) -> dict[str, Tensor]:
    """Return the statistics of `block` for one batch, whose input to that block is `maps`."""
    kernel = weights[f"conv{block}.weight"]
    maps = maps.to(kernel.dtype)
    output = _convolve_seeds(maps, kernel)
    padded = functional.pad(maps.mean(dim=1), (1, 1, 1, 1))
    return {
        f"patch{block}": padded.unfold(2, 3, 1).unfold(3, 3, 1).mean(dim=(2, 3)).flatten(1),
        f"mean{block}": output.mean(dim=(0, 2, 3)).view(len(maps), -1),
        f"square{block}": output.square().mean(dim=(0, 2, 3)).view(len(maps), -1),
    }


def compute_variance(mean: Tensor, square: Tensor) -> Tensor:
    """Return the variance, given the mean and the mean square."""
    return square.addcmul(mean, mean, value=-1).clamp_(min=0)


def summarize_maps(maps: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Return the spatial mean and maximum of each map, as `(seeds, batch, 2 * maps, channels)`."""
    parts = []
    for block_maps in maps:
        # In this order, the gradient has the memory format of Winograd's maps.
        positions = block_maps.permute(0, 3, 4, 1, 2).flatten(1, 2)
        parts += [positions.mean(dim=1, dtype=dtype), positions.amax(dim=1).to(dtype)]
    return torch.stack(parts, dim=2)


def _fold_normalization(weights: Tensors, statistics: Tensors, block: int) -> tuple[Tensor, Tensor]:
    """Return the kernel and bias of a convolution that includes the normalization."""
    variance = compute_variance(statistics[f"mean{block}"], statistics[f"square{block}"])
    scale = weights[f"norm{block}.weight"] * torch.rsqrt(variance + EPSILON)
    kernel = weights[f"conv{block}.weight"] * scale[:, :, None, None, None]
    mean = torch.bmm(kernel.flatten(2), statistics[f"patch{block}"].unsqueeze(2)).squeeze(2)
    return kernel, weights[f"norm{block}.bias"] - mean


def _convolve_patches(maps: Tensor, kernel: Tensor) -> Tensor:
    """Convolve `(height, width, batch, channels)` maps of few channels, as one matrix product."""
    padded = functional.pad(maps.permute(3, 0, 1, 2).contiguous(), (0, 0, 1, 1, 1, 1))
    windows = padded.unfold(1, 3, 1).unfold(2, 3, 1).permute(1, 0, 4, 5, 2, 3)
    patches = windows.reshape(len(maps), kernel[0].numel(), -1)
    output = torch.bmm(patches.mT, kernel.flatten(1).T.expand(len(maps), -1, -1))
    return output.view(*maps.shape[:3], -1)


def _convolve_seeds(maps: Tensor, kernel: Tensor) -> Tensor:
    """Return `(batch, seeds * filters, height, width)`, from one group for each seed."""
    grouped = maps.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)
    packed = kernel.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    return convolve_groups(grouped, packed)


def _pool_maps(maps: Tensor) -> Tensor:
    if maps.requires_grad or not maps.is_cpu:
        return functional.max_pool2d(maps, 2)
    # On a CPU this is several times faster, because it computes no indices for a backward pass.
    height, width = maps.shape[2:]
    rows = torch.maximum(maps[:, :, : height - 1 : 2], maps[:, :, 1::2])
    return torch.maximum(rows[..., : width - 1 : 2], rows[..., 1::2])

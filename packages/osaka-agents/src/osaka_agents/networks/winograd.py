"""A 3x3 convolution as matrix products, with a quarter of the multiplications.

This is F(4x4, 3x3) of Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks".
With activations laid out as (height, width, batch, channels), splitting an axis into padded tiles
and transforming them is one product with a constant matrix. Autograd then makes the backward and
second-order passes just as cheap.
"""

import math

import numpy as np
import torch
from torch import Tensor

TILE = 4
SPAN = TILE + 2
POINTS = (0, 1, -1, 0.5, -2)  # With infinity. These lose less to rounding than 0, ±1, ±2.


def _build_vandermonde(terms: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _build_tile_transform(length: int) -> np.ndarray:
    """Return the matrix from an axis to its transformed tiles, as (point, tile) rows."""
    tiles = math.ceil(length / TILE)
    transform = np.linalg.inv(_build_vandermonde(SPAN)).T
    padded = np.zeros((SPAN, tiles, tiles * TILE + 2))
    for tile in range(tiles):
        padded[:, tile, tile * TILE : tile * TILE + SPAN] = transform
    return padded[..., 1 : length + 1].reshape(-1, length)


class Conv3x3:
    """Convolution with stride 1 and padding 1, for feature maps of one size."""

    def __init__(self, height: int, width: int, dtype: torch.dtype) -> None:
        self._rows, self._columns, self._kernel, self._output = (
            torch.tensor(np.ascontiguousarray(matrix), dtype=dtype)
            for matrix in (
                _build_tile_transform(height),
                _build_tile_transform(width),
                np.kron(_build_vandermonde(3), _build_vandermonde(3)),
                np.kron(_build_vandermonde(TILE), _build_vandermonde(TILE)).T,
            )
        )

    def __call__(self, maps: Tensor, weight: Tensor) -> Tensor:
        """Convolve (height, width, batch, channels) maps with a `Conv2d` weight."""
        height, width, batch, channels = maps.shape
        filters = len(weight)
        tile_rows, tile_columns = len(self._rows) // SPAN, len(self._columns) // SPAN

        tiles = torch.bmm(self._columns.expand(height, -1, -1), maps.reshape(height, width, -1))
        tiles = tiles.view(height, SPAN, -1).transpose(0, 1)
        tiles = torch.bmm(self._rows.expand(SPAN, -1, -1), tiles).view(SPAN**2, -1, channels)
        # The column transform is now the outer axis, so the kernel and the output are transposed.
        kernel = self._kernel @ weight.permute(3, 2, 1, 0).reshape(9, -1)
        products = torch.bmm(tiles, kernel.view(SPAN**2, channels, filters))
        by_tile = products.view(SPAN**2, tile_rows * tile_columns, -1).transpose(0, 1)
        output = torch.bmm(self._output.expand(tile_rows * tile_columns, -1, -1), by_tile)
        output = output.view(tile_rows, tile_columns, TILE, TILE, -1).permute(0, 3, 1, 2, 4)
        output = output.reshape(tile_rows * TILE, tile_columns * TILE, batch, filters)
        return output if output.shape[:2] == (height, width) else output[:height, :width]


def is_winograd_faster(device: torch.device) -> bool:
    """Return whether `device` is the only kind on which this method was measured as faster."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"

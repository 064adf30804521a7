"""Turn glyph masks into Synbols images, with the default distributions of Lacoste et al. (2020).

Every per-pixel field is a small matrix times a fixed basis, so a batch takes a few dozen array
operations whatever its size.
"""

import functools

import numpy as np

from osaka_env.utils.seeding import create_rng

IMAGE_SIZE = 32
SCALE, LOG_SCALE_STD = 0.6, 0.2
ROTATION_STD = 0.3
TRANSLATION = 0.9
SHEAR = 0.2
NOISE_STD = 0.01
LINEAR_LENGTH_STD = 0.2
OUTER_RADIUS, INNER_RADIUS = 2.0, 0.1

_CHUNK_SIZE = 32  # Images rendered at a time, so that the fields stay in the processor's cache.
_Y, _X = (np.indices((IMAGE_SIZE, IMAGE_SIZE)).reshape(2, -1) + 0.5) / IMAGE_SIZE
_BASIS = np.array([_X, _Y, np.ones_like(_X), _X**2, _Y**2, _X * _Y], np.float32)
_STOPS_TO_TERMS = np.array([[0, -0.5, 0.5], [1, 0, -1], [0, 0.5, 0.5]], np.float32)


def render_glyphs(masks: np.ndarray, glyph_side: int, rng: np.random.Generator) -> np.ndarray:
    """Return `(count, 3, 32, 32)` uint8 images for `(count, side, side)` uint8 masks.

    A mask's glyph is centred, has a longer side of `glyph_side` pixels and leaves the border empty.
    """
    images = np.empty((len(masks), 3, IMAGE_SIZE * IMAGE_SIZE), np.uint8)
    for start in range(0, len(masks), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        coverage = _transform_masks(masks[chunk], glyph_side, rng)
        images[chunk] = _stretch_and_add_noise(_fill_gradients(coverage, rng), rng)
    return images.reshape(-1, 3, IMAGE_SIZE, IMAGE_SIZE)


def _transform_masks(masks: np.ndarray, glyph_side: int, rng: np.random.Generator) -> np.ndarray:
    """Slant, rotate, scale and move each glyph; return its `(count, pixels)` coverage."""
    count, cell, _ = masks.shape
    scale = SCALE * np.exp(rng.normal(0, LOG_SCALE_STD, count))
    angle = rng.normal(0, ROTATION_STD, count)
    centre = 0.5 + rng.uniform(-TRANSLATION, TRANSLATION, (2, count)) * (1 - scale) / 2
    shear = SHEAR * rng.integers(2, size=count)

    # The inverse map, from the frame to the mask's columns and rows.
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.array([[cos - shear * sin, sin + shear * cos], [-sin, cos]]) * (glyph_side / scale)
    offset = (cell - 1) / 2 - (linear * centre).sum(axis=1, keepdims=True)
    position = _evaluate_basis(np.concatenate([linear, offset], axis=1))
    position.clip(0, cell - 1.001, out=position)

    corner = np.floor(position)
    right, down = np.subtract(position, corner, out=position)
    column, row = corner
    row += np.arange(0, count * cell, cell, dtype=np.float32)[:, None]
    row *= cell
    index = np.add(row, column, out=row).astype(np.intp)
    values = masks.ravel().astype(np.float32)
    top = _interpolate_arrays(values.take(index), values[1:].take(index), right)
    bottom = _interpolate_arrays(values[cell:].take(index), values[cell + 1 :].take(index), right)
    return _interpolate_arrays(top, bottom, down) / 255


def _fill_gradients(coverage: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the glyph and its background with gradients through three colours each."""
    count = len(coverage)
    progress = _sample_gradients(2 * count, rng).reshape(2, count, -1)
    colours = rng.random((count, 3, 2, 3), np.float32)  # Image, channel, layer, colour stop.
    inverted = rng.random((count, 1, 1, 1)) < 0.5
    colours = np.where(inverted, 1 - colours, colours)

    # At p from -1 to 1, a gradient is middle + p * slope + |p| * bend. So an image is a sum of
    # six fields, three for each layer, each times a colour.
    field_colours = (colours.reshape(-1, 3) @ _STOPS_TO_TERMS).reshape(count, 3, 6)
    fields = np.empty((2, 3, *coverage.shape), np.float32)
    weights, slopes, bends = fields.swapaxes(0, 1)
    weights[0] = coverage
    np.subtract(1, coverage, out=weights[1])
    np.multiply(progress.clip(-1, 1, out=progress), weights, out=slopes)
    np.abs(slopes, out=bends)
    return np.matmul(field_colours, fields.reshape(6, count, -1).swapaxes(0, 1))


def _sample_gradients(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each pixel's position on a gradient whose colour stops are at -1, 0 and 1."""
    start, end = rng.random((2, 2, count))
    angle = rng.uniform(0, 2 * np.pi, count)
    direction = np.array([np.cos(angle), np.sin(angle)]) / rng.normal(1, LINEAR_LENGTH_STD, count)
    radial = rng.random(count) < 0.5

    # A radial gradient moves and shrinks a circle from `start` to `end`. The time t at which the
    # circle crosses a pixel solves t^2 - 2 * half_sum * t + product = 0.
    shift, growth, one = end - start, INNER_RADIUS - OUTER_RADIUS, np.ones(count)
    leading = (shift**2).sum(axis=0) - growth**2
    half_sum = np.array([*shift, OUTER_RADIUS * growth - (shift * start).sum(axis=0)]) / leading
    product = np.array([*(-2 * start), (start**2).sum(axis=0) - OUTER_RADIUS**2, one, one, 0 * one])
    x, y, constant = half_sum
    squared = np.array([*(2 * constant * half_sum[:2]), constant**2, x**2, y**2, 2 * x * y])
    discriminant = radial * (squared - product / leading)
    along_line = np.array([*direction, -(direction * start).sum(axis=0)])

    # The position is 2t - 1, and that is cheaper to apply to the coefficients.
    position = _evaluate_basis(2 * np.where(radial, half_sum, along_line) - [[0], [0], [1]])
    root = _evaluate_basis(4 * discriminant)
    position -= np.sqrt(np.abs(root, out=root), out=root)
    return position


def _stretch_and_add_noise(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stretch each image's contrast to the range of a byte, and add pixel noise."""
    pixels = images.reshape(len(images), -1)
    pixels -= pixels.min(axis=1, keepdims=True)
    pixels *= 255 / np.maximum(pixels.max(axis=1, keepdims=True), 1e-6)
    windows = _get_noise_windows()
    pixels += windows[rng.integers(len(windows), size=len(pixels))]
    return images.clip(0, 255, out=images)


@functools.cache
def _get_noise_windows() -> np.ndarray:
    """Return overlapping windows on a table of noise: new draws would double a batch's cost."""
    table = create_rng(0, "pixel noise").standard_normal(2**18, np.float32)
    noise = 255 * NOISE_STD * table + 0.5  # The offset makes the cast to uint8 round.
    return np.lib.stride_tricks.sliding_window_view(noise, 3 * IMAGE_SIZE**2)


def _evaluate_basis(coefficients: np.ndarray) -> np.ndarray:
    """Turn `(..., terms, count)` coefficients of the basis into `(..., count, pixels)` fields."""
    return coefficients.swapaxes(-1, -2).astype(np.float32) @ _BASIS[: coefficients.shape[-2]]


def _interpolate_arrays(start: np.ndarray, end: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Interpolate linearly, overwriting `end`."""
    end -= start
    end *= weight
    end += start
    return end

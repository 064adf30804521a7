"""Rendering batches and series as RGB frames."""

import math
from typing import Any

import numpy as np

from osaka_env.core.series_stream import SeriesStream
from osaka_env.core.stream import Stream

WHITE = 255
MARGIN = 1
ZOOM = 2
CANVAS_SIZE, DOT_SIZE = 128, 3
POINT_COLOUR, TICK_COLOUR = (31, 119, 180), (255, 127, 14)


def render_stream(stream: Stream | SeriesStream) -> np.ndarray:
    """Draw the scored batch with its targets, and the pending batch without its targets."""
    frame = _plot_series(stream) if isinstance(stream, SeriesStream) else render_scored(stream)
    if isinstance(stream, Stream) and stream.benchmark.ways:
        gap = np.full((len(frame), 8 * MARGIN, 3), WHITE, np.uint8)
        frame = np.hstack([frame, gap, tile_examples(stream.pending.x, stream.benchmark.ways)])
    return frame.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)


def render_scored(stream: Stream) -> np.ndarray:
    """Draw the scored batch: sorted by label in `ways` rows, or as a scatter plot."""
    if stream.benchmark.ways:
        order = np.argsort(stream.scored.y, kind="stable")
        return tile_examples(stream.scored.x[order], stream.benchmark.ways)
    return _plot_batch(stream)


def tile_examples(examples: np.ndarray, rows: int) -> np.ndarray:
    """Arrange `(batch, ...)` examples in a grid, and return it as `(height, width, 3)` bytes."""
    images = _convert_to_images(examples)
    margins = [(0, -len(images) % rows), (0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)]
    padded = np.pad(images, margins, constant_values=WHITE)
    _, channels, height, width = padded.shape
    grid = padded.reshape(rows, -1, channels, height, width).transpose(0, 3, 1, 4, 2)
    return grid.reshape(rows * height, -1, channels).repeat(3 // channels, axis=2)


def _convert_to_images(examples: np.ndarray) -> np.ndarray:
    """Return `(count, 1 or 3, height, width)` bytes. Features become a square of grey levels."""
    if examples.dtype != np.uint8:
        examples = np.rint(255 * _normalize_values(examples, examples)).astype(np.uint8)
    if examples.ndim == 4 and examples.shape[1] in (1, 3):
        return examples
    features = examples.reshape(len(examples), -1)
    side = math.ceil(math.sqrt(features.shape[1]))
    return np.pad(features, [(0, 0), (0, side**2 - features.shape[1])]).reshape(-1, 1, side, side)


def _plot_batch(stream: Stream) -> np.ndarray:
    """Plot the first target against the first feature, with a tick for each pending example."""

    def to_pixels(batch: np.ndarray, space: Any) -> np.ndarray:
        first, bounds = batch.reshape(len(batch), -1)[:, 0], [space.low.flat[0], space.high.flat[0]]
        fractions = _normalize_values(first, np.array(bounds) if space.is_bounded() else first)
        return (fractions.clip(0, 1) * (CANVAS_SIZE - DOT_SIZE)).astype(int)

    frame = np.full((CANVAS_SIZE, CANVAS_SIZE, 3), WHITE, np.uint8)
    x_space, y_space = stream.benchmark.x_space, stream.benchmark.y_space
    for column in to_pixels(stream.pending.x, x_space):
        frame[:DOT_SIZE, column + 1] = TICK_COLOUR
    if stream.steps:
        points = to_pixels(stream.scored.x, x_space), to_pixels(stream.scored.y, y_space)
        for column, row in zip(*points, strict=True):
            frame[row : row + DOT_SIZE, column : column + DOT_SIZE] = POINT_COLOUR
    return frame[::-1]


def _plot_series(stream: SeriesStream) -> np.ndarray:
    """Plot the latest targets over time, or the latest examples in the colours of their labels."""
    x, y = (array[: stream.steps][-CANVAS_SIZE:] for array in stream.series[:2])
    frame = np.full((CANVAS_SIZE, CANVAS_SIZE, 3), WHITE, np.uint8)
    if len(y):
        has_labels = y.ndim == 1
        axes = (x[:, 0], x[:, -1]) if has_labels else (np.arange(len(y)), y[:, 0])
        points = [(_normalize_values(v, v) * (CANVAS_SIZE - DOT_SIZE)).astype(int) for v in axes]
        for column, row, target in zip(*points, y, strict=True):
            colour = TICK_COLOUR if has_labels and target else POINT_COLOUR
            frame[row : row + DOT_SIZE, column : column + DOT_SIZE] = colour
    return frame[::-1]


def _normalize_values(values: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Map the range of `extent` to the unit interval."""
    low, high = float(extent.min()), float(extent.max())
    return (values.astype(float) - low) / (high - low or 1)

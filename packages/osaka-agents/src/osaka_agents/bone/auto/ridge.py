"""Experts that correct a simple forecast by discounted ridge regression."""

import numpy as np

from osaka_agents.bone.auto.history import FEATURE_COUNT, SLOW_AVERAGE

PENALTIES = np.array([0.03, 3, 30, 200])  # In examples, on standardised features.
DISCOUNT = 0.999
OUTLIER_DEVIATIONS = 4
# One regression starts from the last value, and follows jumps. The other starts from a moving
# average and clips its features, and so ignores spikes.
_ANCHORS = [0, SLOW_AVERAGE]
_MIN_WEIGHT = 1e-3
_MIN_EXAMPLES = 4
_MIN_SCALE = 1e-100
_SOLVE_INTERVAL = 8


class RidgeExperts:
    """Regressions with each anchor and penalty, for several series, from sufficient statistics.

    The penalties follow each feature's current scale, so no unit or calibration period matters.
    """

    count = len(_ANCHORS) * len(PENALTIES)

    def __init__(self, series_count: int, input_count: int) -> None:
        shape, size = (series_count, len(_ANCHORS)), 1 + FEATURE_COUNT + input_count
        self.examples = 0
        self.next_solve = 1
        self.input_origin = np.zeros((series_count, input_count))  # Keeps the squares small.
        self.gram = np.zeros((*shape, size + 1, size + 1))  # The target comes last.
        self.centres, self.bounds = np.zeros((2, *shape, size))
        self.coefficients = np.zeros((*shape, size, len(PENALTIES)))

    def forecast(self, features: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return `(series, count)` forecasts, from history features and inputs."""
        row = self._build_row(features, x) - self.centres
        row[:, 1] = np.minimum(np.maximum(row[:, 1], -self.bounds[:, 1]), self.bounds[:, 1])
        corrections = (row[:, :, None] @ self.coefficients)[:, :, 0]
        return (features[:, _ANCHORS, None] + corrections).reshape(len(x), -1)

    def update(self, features: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        """Add an example, with Huber's weight if its target or history is an outlier."""
        if not self.examples:
            self.input_origin = x.copy()
        target = y[:, None] - features[:, _ANCHORS]
        weighted = row = np.concatenate([self._build_row(features, x), target[..., None]], axis=-1)
        if self.examples >= _MIN_EXAMPLES:
            deviations = abs(row) / self._compute_scales(self.gram)
            deviations[..., 1 + FEATURE_COUNT : -1] = 0  # A rare category is no outlier.
            weight = OUTLIER_DEVIATIONS / np.maximum(deviations.max(axis=-1), OUTLIER_DEVIATIONS)
            weighted = row * np.maximum(weight, _MIN_WEIGHT)[..., None]
        self.gram *= DISCOUNT
        self.gram += weighted[..., None] * row[..., None, :]
        self.examples += 1
        if self.examples >= self.next_solve:
            # A solve is cubic in the size, so wide inputs get fewer.
            longest = max(_SOLVE_INTERVAL, row.shape[-1] // 2)
            self.next_solve = self.examples + min(1 + self.examples // 32, longest)
            self._solve()

    def _build_row(self, features: np.ndarray, x: np.ndarray) -> np.ndarray:
        row = np.ones(self.centres.shape)
        row[..., 1 : 1 + FEATURE_COUNT] = features[:, None] - features[:, _ANCHORS, None]
        row[..., 1 + FEATURE_COUNT :] = (x - self.input_origin)[:, None]
        return row

    def _compute_scales(self, gram: np.ndarray) -> np.ndarray:
        effective_count = (1 - DISCOUNT**self.examples) / (1 - DISCOUNT)
        return np.sqrt(abs(gram.diagonal(0, -2, -1)) / effective_count) + _MIN_SCALE

    def _solve(self) -> None:
        centres = self.gram[..., 0, :] / self.gram[..., 0, :1]
        centres[..., : 1 + FEATURE_COUNT] = centres[..., -1] = 0  # Only the inputs are centred.
        gram = self.gram - centres[..., None] * self.gram[..., :1, :]
        gram -= gram[..., :1] * centres[..., None, :]
        # The second term keeps rounding errors small in an input that has stopped varying.
        scales = self._compute_scales(gram) + 1e-5 * abs(centres)
        gram = (gram / scales[..., None] / scales[..., None, :])[:, :, None]
        penalties = PENALTIES[:, None, None] * np.eye(gram.shape[-1] - 1)
        solution = np.linalg.solve(gram[..., :-1, :-1] + penalties, gram[..., :-1, -1:])[..., 0]
        self.coefficients[:] = solution.mT * (scales[..., -1:] / scales[..., :-1])[..., None]
        self.centres, self.bounds = centres[..., :-1], OUTLIER_DEVIATIONS * scales[..., :-1]

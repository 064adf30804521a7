"""Features of a series' own past: lags, moving averages and seasonal values."""

import numpy as np

from osaka_agents.bone.seasonality import estimate_period

LAG_COUNT = 5
AVERAGE_RATES = np.array([0.5, 0.2, 0.05, 0.01, 0.001])
CYCLE_COUNT = 5
HISTORY_LENGTH = 4096
_MAX_SEARCH_INTERVAL = 256

# The lags, the averages, the median of the lags, and four seasonal values for each of two periods.
FEATURE_COUNT = LAG_COUNT + len(AVERAGE_RATES) + 1 + 2 * 4
SLOW_AVERAGE = LAG_COUNT + 2
SIMPLE_FORECASTS = np.array([0, *range(LAG_COUNT, FEATURE_COUNT - 4)])  # Experts by themselves.


class HistoryFeatures:
    """The recent values of several series.

    Every feature is a forecast in its own right, in the series' units. The first is the last value.
    """

    def __init__(self, series_count: int) -> None:
        self.length = 0
        self.values = np.zeros((series_count, HISTORY_LENGTH))  # A ring buffer.
        self.averages = np.zeros((series_count, len(AVERAGE_RATES)))
        self.periods = np.ones((series_count, 2), int)
        self.next_search = 8

    def append(self, y: np.ndarray) -> None:
        """Add the next value of each series."""
        self.values[:, self.length % HISTORY_LENGTH] = y
        self.length += 1
        self.averages += np.maximum(AVERAGE_RATES, 1 / self.length) * (y[:, None] - self.averages)
        if self.length >= self.next_search:
            self.next_search = self.length + min(self.length // 8 + 1, _MAX_SEARCH_INTERVAL)
            indices = np.arange(max(0, self.length - HISTORY_LENGTH), self.length) % HISTORY_LENGTH
            for periods, values in zip(self.periods, self.values[:, indices], strict=True):
                # A cycle that a drifting level hides shows in the differences.
                periods[:] = (
                    estimate_period(values)[0],
                    estimate_period(np.diff(values), tolerance=0)[0],
                )

    def compute(self, lead: int) -> np.ndarray:
        """Return the features for `lead` steps after the last value, or NaN if there is none."""
        if not self.length:
            return np.full((len(self.values), FEATURE_COUNT), np.nan)
        last = self.length - 1
        recent = self.values[:, np.maximum(last - np.arange(LAG_COUNT), 0) % HISTORY_LENGTH]
        periods = (-(-lead // self.periods) * self.periods)[..., None]
        available = np.maximum((min(self.length, HISTORY_LENGTH) - 1) // periods, 1)
        offsets = periods * (np.arange(CYCLE_COUNT) % available + 1)
        indices = np.maximum(last - np.array([offsets - lead, offsets]), 0)
        rows = np.arange(len(recent))[:, None, None]
        cycles = self.values[rows, indices % HISTORY_LENGTH]
        # Each earlier cycle gives its value, and its change added to the last value.
        cycles[1] = cycles[0] - cycles[1] + recent[:, :1, None]
        medians = np.sort(cycles)[..., CYCLE_COUNT // 2]
        median = np.sort(recent)[:, LAG_COUNT // 2, None]
        return np.concatenate([recent, self.averages, median, *medians, *cycles[..., 0]], axis=1)

"""The period of a series, and its seasonal component."""

import numpy as np

MIN_CYCLES = 4
MAX_PERIOD = 10_080  # A week of minutes.
MAX_SHORT_PERIOD = 31  # A month of days. Abrupt steps in a longer cycle count as changepoints.
_MAX_DISSIMILARITY = 0.8
_MAX_UNEXPLAINED_VARIANCE = 0.9
_NEIGHBOUR_CYCLES = np.array([1, 1, 1, 0, 1, 1, 1], bool)[:, None]


def estimate_period(
    values: np.ndarray, min_cycles: int = 2, tolerance: float = 0.1
) -> tuple[int, float]:
    """Return the lag at which a series best repeats itself.

    This is the normalised difference function of YIN (de Cheveigné and Kawahara, 2002).

    Args:
        values: One finite series.
        min_cycles: How many times the period must fit into the series.
        tolerance: A shorter lag is preferred if its dip is within this fraction of the deepest.

    Returns:
        The period, and the variance of differences at that lag over its mean at shorter lags. That
        ratio is 0 for an exact cycle, 1 for white noise and 2 for a random walk.
    """
    count = len(values)
    if (max_lag := min(count // min_cycles, MAX_PERIOD)) < 2 or not np.ptp(values):
        return 2, np.inf
    values = (values - values.mean()) / np.ptp(values)
    lags = np.arange(1, max_lag + 1)
    size = 1 << (count + max_lag).bit_length()
    products = np.fft.irfft(abs(np.fft.rfft(values, size)) ** 2)[lags]
    sums, squares = (np.append(0, np.cumsum(terms)) for terms in (values, values * values))
    pairs = count - lags
    drift = (sums[-1] - sums[lags] - sums[pairs]) / pairs
    variance = (squares[-1] - squares[lags] + squares[pairs] - 2 * products) / pairs - drift**2
    variance = variance.clip(min=1e-12)
    ratio = (variance * lags / variance.cumsum())[1:]
    # Every multiple of the period scores alike, so search near the first lag that scores well.
    first = int(np.argmax(ratio <= ratio.min() + tolerance * abs(1 - ratio.min())))
    best = first + int(ratio[first : first + first // 2 + 1].argmin())
    return best + 2, float(ratio[best])


def remove_seasonality(values: np.ndarray) -> np.ndarray:
    """Return a finite series less its seasonal component, or unchanged if it has none.

    The component is the median of the three cycles on either side, so its shape may drift.
    """
    from scipy import ndimage  # Deferred, since the import is slow.

    period, dissimilarity = estimate_period(values, MIN_CYCLES)
    if dissimilarity > _MAX_DISSIMILARITY:
        return values
    count = len(values)
    sums = np.append(0, np.cumsum(values))
    trend = np.pad(
        (sums[period:] - sums[:-period]) / period, (period // 2, (period - 1) // 2), "edge"
    )
    detrended = values - trend
    padding = -count % period
    cycles = np.append(detrended, detrended[-period:][:padding]).reshape(-1, period)
    profile = np.median(cycles, axis=0)
    if period > MAX_SHORT_PERIOD and abs(profile - np.roll(profile, 1)).max() > np.ptp(profile) / 2:
        return values
    # Without a cycle's own values, the fit is a cross-validation.
    middle_pair = [
        ndimage.rank_filter(cycles, rank, footprint=_NEIGHBOUR_CYCLES, mode="mirror")
        for rank in (2, 3)
    ]
    seasonal = np.mean(middle_pair, axis=0).ravel()[:count]
    is_useful = (detrended - seasonal).var() < _MAX_UNEXPLAINED_VARIANCE * detrended.var()
    return values - seasonal if is_useful else values

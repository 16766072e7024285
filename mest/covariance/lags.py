"""Kernels, bandwidths and weighted sums of autocovariances, for series held as (T, p) arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mest.threads import in_order


class Kernel(NamedTuple):
    """A weight function of lag / bandwidth, and the constants of its optimal bandwidth.

    That is ``constant * (alpha T)^(1 / (2 order + 1))``. Newey and West estimate alpha from
    ``4 (T / 100)^pilot`` lags.
    """

    weight: Callable[[np.ndarray], np.ndarray]
    constant: float
    order: int
    pilot: float | None = None
    unbounded: bool = False


def _parzen(x: np.ndarray) -> np.ndarray:
    return np.where(x <= 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * (1 - x) ** 3)


def _quadratic_spectral(x: np.ndarray) -> np.ndarray:
    a = 6 * np.pi * x / 5
    return np.where(a < 1e-3, 1 - a**2 / 10, 3 * (np.sin(a) / a - np.cos(a)) / a**2)


KERNELS = {
    "bartlett": Kernel(lambda x: 1 - x, 1.1447, 1, 2 / 9),
    "parzen": Kernel(_parzen, 2.6614, 2, 4 / 25),
    "quadratic_spectral": Kernel(_quadratic_spectral, 1.3221, 2, 2 / 25, unbounded=True),
    "tukey_hanning": Kernel(lambda x: (1 + np.cos(np.pi * x)) / 2, 1.7462, 2),
    "truncated": Kernel(np.ones_like, 0.6611, 2),
}


def lag_weights(kernel: Kernel, bandwidth: float, length: int) -> np.ndarray:
    """Return the weights of lags 1, 2, ... in a series of `length`."""
    if bandwidth <= 0:
        return np.zeros(0)
    last = length - 1 if kernel.unbounded else min(length - 1, int(bandwidth))
    return kernel.weight(np.arange(1, last + 1) / bandwidth)


def long_run(series: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum over s and t of ``k(|s - t|) z_s z_t'``, with k(0) = 1 and then `weights`."""
    taps = np.r_[0.5, np.trim_zeros(weights, "b")]
    half = _by_bands(series, taps) if len(taps) <= 256 else _by_fourier(series, taps)
    return half + half.T


def _by_bands(series: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter short stretches by one banded matrix, which runs at the speed of a matrix product."""
    reach, block, stretch = len(taps) - 1, 32, 2048
    band = np.array([np.r_[np.zeros(k), taps[::-1], np.zeros(block - 1 - k)] for k in range(block)])

    def part(start: int) -> np.ndarray:
        rows = series[max(0, start - reach) : start + stretch]
        if len(rows) < reach + stretch:
            before = max(0, reach - start)
            rows = np.pad(rows, [(before, -(before + len(rows) - reach) % block), (0, 0)])
        windows = sliding_window_view(rows, reach + block, axis=0)[::block].transpose(0, 2, 1)
        return rows[reach:].T @ (band @ windows).reshape(-1, series.shape[1])

    return np.asarray(sum(in_order(part, range(0, len(series), stretch))))


def _by_fourier(series: np.ndarray, taps: np.ndarray) -> np.ndarray:
    from scipy import fft

    size = fft.next_fast_len(len(series) + len(taps), real=True)
    response = fft.rfft(taps, size)

    def column(j: int) -> np.ndarray:
        return fft.irfft(fft.rfft(series[:, j], size) * response, size)[: len(series)] @ series

    return np.array(list(in_order(column, range(series.shape[1]))))


def andrews(kernel: Kernel, series: np.ndarray) -> float:
    """Return the bandwidth that is best if each column of `series` is an AR(1) process."""
    past, present = series[:-1] - series[:-1].mean(axis=0), series[1:] - series[1:].mean(axis=0)
    rho = (past * present).sum(axis=0) / (past**2).sum(axis=0)
    importance = ((present - rho * past) ** 2).mean(axis=0) ** 2 / (1 - rho) ** 4
    ratio = 2 * rho / (1 - rho) / (1 + rho if kernel.order == 1 else 1 - rho)
    return _optimal(kernel, importance @ ratio**2 / importance.sum(), len(series))


def newey_west(kernel: Kernel, series: np.ndarray) -> float:
    """Return the bandwidth from the first autocovariances of a single series."""
    assert kernel.pilot is not None
    lags = np.arange(1, min(int(4 * (len(series) / 100) ** kernel.pilot), len(series) - 1) + 1)
    products = np.array([series[lag:] @ series[:-lag] for lag in lags])
    ratio = 2 * lags**kernel.order @ products / (series @ series + 2 * products.sum())
    return _optimal(kernel, ratio**2, len(series))


def _optimal(kernel: Kernel, alpha: float, length: int) -> float:
    return float(kernel.constant * (alpha * length) ** (1 / (2 * kernel.order + 1)))

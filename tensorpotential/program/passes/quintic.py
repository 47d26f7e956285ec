"""Fits a piecewise quintic, continuous in value, slope and curvature, to equidistant samples."""

from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tensorpotential.program.primitives import SPLINE_TERMS

SAMPLES_PER_INTERVAL = 4
_REACH = 4  # derivatives come from the polynomial through this many samples on either side
_WINDOW = SAMPLES_PER_INTERVAL + 1 + 2 * _REACH


def _derivatives(order: int, points: np.ndarray, terms: int) -> np.ndarray:
    """[point, power]: a derivative of t^power."""
    return polynomial.polyval(points, polynomial.polyder(np.eye(terms), order)).T


def _stencil(order: int, at: np.ndarray) -> np.ndarray:
    """[point, sample]: a derivative from the samples around 0, with one interval as the unit."""
    offsets = np.arange(-_REACH, _REACH + 1)
    interpolate = np.linalg.inv(np.vander(offsets, increasing=True))
    return _derivatives(order, at, len(offsets)) @ interpolate * SAMPLES_PER_INTERVAL**order


@cache
def _operator() -> np.ndarray:
    """From the samples around an interval to its coefficients and their errors."""

    def measured(order: int, samples: range) -> np.ndarray:
        weights = _stencil(order, np.zeros(1))[0]
        return np.array([np.pad(weights, (k, SAMPLES_PER_INTERVAL - k)) for k in samples])

    ends = range(0, SAMPLES_PER_INTERVAL + 1, SAMPLES_PER_INTERVAL)
    conditions = np.vstack([_derivatives(k, np.array([0, 1]), SPLINE_TERMS) for k in range(3)])
    coefficients = np.linalg.solve(conditions, np.vstack([measured(k, ends) for k in range(3)]))
    between = range(1, SAMPLES_PER_INTERVAL)
    t = np.array(between) / SAMPLES_PER_INTERVAL
    errors = [
        _derivatives(k, t, SPLINE_TERMS) @ coefficients - measured(k, between) for k in (0, 1)
    ]
    return np.vstack([coefficients, *errors])


def fit_quintic(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """`samples` is [intervals · SAMPLES_PER_INTERVAL + 1, column].

    Returns the coefficients [interval, power, column], and the largest error of a value or slope
    between the knots, relative to the largest value or slope.
    """
    beyond = _stencil(0, np.arange(_REACH + 1, 2 * _REACH + 1))
    before, after = beyond @ samples[2 * _REACH :: -1], beyond @ samples[-2 * _REACH - 1 :]
    padded = np.concatenate([before[::-1], samples, after])
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW, 0)[::SAMPLES_PER_INTERVAL]
    results = _operator() @ windows.swapaxes(1, 2)

    coefficients = results[:, :SPLINE_TERMS]
    coefficients[:, 0] = samples[:-1:SAMPLES_PER_INTERVAL]  # without the rounding of the stencil
    errors = np.split(np.abs(results[:, SPLINE_TERMS:]).max(axis=(0, 2)), 2)
    sizes = np.abs(coefficients[:, :2]).max(axis=(0, 2)).clip(np.finfo(float).tiny)
    return coefficients, float((np.max(errors, axis=1) / sizes).max())

"""Fits a piecewise quintic, continuous in value, slope and curvature, to equidistant samples."""

from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from tensorpotential.program.primitives import SPLINE_TERMS

SAMPLES_PER_INTERVAL = 4
_REACH = 4  # derivatives come from the polynomial through this many samples on either side
_WINDOW = SAMPLES_PER_INTERVAL + 1 + 2 * _REACH
_NEARLY_FLAT = 0.01  # of the largest slope
_STRICTEST = 0.02
_VANISHING = np.array([0, 1e-6, 1e-4])  # a slope and a curvature that are only the stencil's error
_BETWEEN = range(1, SAMPLES_PER_INTERVAL)


def _derivatives(order: int, points: np.ndarray, terms: int) -> np.ndarray:
    """[point, power]: a derivative of t^power."""
    return polynomial.polyval(points, polynomial.polyder(np.eye(terms), order)).T


def _stencil(order: int, at: np.ndarray) -> np.ndarray:
    """[point, sample]: a derivative from the samples around 0, with one interval as the unit."""
    offsets = np.arange(-_REACH, _REACH + 1)
    interpolate = np.linalg.inv(np.vander(offsets, increasing=True))
    return _derivatives(order, at, len(offsets)) @ interpolate * SAMPLES_PER_INTERVAL**order


@cache
def _operators() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the samples around an interval to the data at its knots, and to the values and slopes
    between them; and from the data at the knots to the coefficients."""

    def measured(order: int, samples: range) -> np.ndarray:
        weights = _stencil(order, np.zeros(1))[0]
        return np.array([np.pad(weights, (k, SAMPLES_PER_INTERVAL - k)) for k in samples])

    knots = range(0, SAMPLES_PER_INTERVAL + 1, SAMPLES_PER_INTERVAL)
    conditions = np.vstack([_derivatives(k, np.array([0, 1]), SPLINE_TERMS) for k in range(3)])
    return (
        np.vstack([measured(k, knots) for k in range(3)]),
        np.vstack([measured(k, _BETWEEN) for k in range(2)]),
        np.linalg.inv(conditions),
    )


def fit_quintic(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """`samples` is [intervals · SAMPLES_PER_INTERVAL + 1, column].

    Returns the coefficients [interval, power, column], and the largest error of a value or slope
    between the knots, relative to the largest value or slope. Where all columns are nearly flat,
    as at the cutoff, it counts more: there a norm in the model can magnify the little that is left.
    """
    beyond = _stencil(0, np.arange(_REACH + 1, 2 * _REACH + 1))
    before, after = beyond @ samples[2 * _REACH :: -1], beyond @ samples[-2 * _REACH - 1 :]
    padded = np.concatenate([before[::-1], samples, after])
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW, 0)[::SAMPLES_PER_INTERVAL]
    to_knots, to_between, to_coefficients = _operators()
    data = to_knots @ windows.swapaxes(1, 2)
    knots = data.reshape(len(data), 3, 2, -1)  # a view: [interval, derivative, end, column]
    values = samples[::SAMPLES_PER_INTERVAL]
    knots[:, 0, 0], knots[:, 0, 1] = values[:-1], values[1:]  # without the stencil's rounding
    sizes = np.abs(knots).max(axis=3)
    largest = sizes.max(axis=(0, 2)).clip(np.finfo(float).tiny)
    knots[-1, sizes[-1, :, 1] < _VANISHING * largest, 1] = 0  # forces end at zero, without a step
    coefficients = to_coefficients @ data

    t = np.array(_BETWEEN) / SAMPLES_PER_INTERVAL
    fitted = np.vstack([_derivatives(k, t, SPLINE_TERMS) for k in range(2)]) @ coefficients
    errors = np.abs(fitted - to_between @ windows.swapaxes(1, 2)).reshape(len(data), 2, -1)
    strictness = (sizes[:, 1].min(axis=1) / largest[1] / _NEARLY_FLAT).clip(_STRICTEST, 1)
    return coefficients, float((errors.max(axis=2) / largest[:2] / strictness[:, None]).max())

"""Clebsch-Gordan coefficients for the real harmonics of `harmonics.py`."""

import math
from functools import cache

import numpy as np

_LARGEST_NORMALIZED_DEGREE = 7


def _complex_coefficient(l1: int, m1: int, l2: int, m2: int, L: int) -> float:
    """⟨l1 m1 l2 m2 | L m1+m2⟩ with Condon-Shortley phases, summed in exact integers."""
    M = m1 + m2
    excess = l1 + l2 - L
    total = sum(
        (-1) ** k
        * math.comb(excess, k)
        * math.comb(2 * l1 - excess, l1 - m1 - k)
        * math.comb(2 * l2 - excess, l2 + m2 - k)
        for k in range(min(excess, l1 - m1, l2 + m2) + 1)
    )
    numerator = math.comb(2 * l1, excess) * math.comb(2 * l2, excess)
    denominator = (
        math.comb(l1 + l2 + L + 1, excess)
        * math.comb(2 * l1, l1 - m1)
        * math.comb(2 * l2, l2 - m2)
        * math.comb(2 * L, L - M)
    )
    return total * math.sqrt(numerator / denominator)


@cache
def _real_to_complex(l: int) -> np.ndarray:
    """The unitary matrix that takes real harmonics of this degree to complex ones."""
    matrix = np.zeros((2 * l + 1, 2 * l + 1), complex)
    matrix[l, l] = 1
    for k in range(1, l + 1):
        matrix[l - k, [l + k, l - k]] = np.array([1, -1j]) / math.sqrt(2)
        matrix[l + k, [l + k, l - k]] = (-1) ** k * np.array([1, 1j]) / math.sqrt(2)
    return (-1j) ** l * matrix


@cache
def clebsch_gordan(l1: int, l2: int, L: int) -> np.ndarray:
    """The coefficients C[M, m1, m2] that couple the degrees l1 and l2 to the degree L.

    Each index is counted from its lowest m, and Σ C² = 1 for every M.
    """
    standard = np.zeros((2 * L + 1, 2 * l1 + 1, 2 * l2 + 1), complex)
    for m1 in range(-l1, l1 + 1):
        for m2 in range(max(-l2, -L - m1), min(l2, L - m1) + 1):
            standard[L + m1 + m2, l1 + m1, l2 + m2] = _complex_coefficient(l1, m1, l2, m2, L)
    real_inputs = _real_to_complex(l1).T @ standard @ _real_to_complex(l2)
    real = np.tensordot(_real_to_complex(L).conj(), real_inputs, (0, 0)).real
    return np.where(np.abs(real) > 1e-14, real, 0.0)


def normalization(l1: int, l2: int, L: int) -> float:
    """The factor ν for which ν · C · Y[l1] · Y[l2] = Y[L].

    It is 1 where no such factor exists, and, as in upstream GRACE, for degrees above 7.
    """
    if (l1 + l2 + L) % 2 or max(l1, l2) > _LARGEST_NORMALIZED_DEGREE:
        return 1.0
    degrees = (2 * L + 1) / ((2 * l1 + 1) * (2 * l2 + 1))
    return math.sqrt(degrees) / abs(_complex_coefficient(l1, 0, l2, 0, L))


@cache
def coupling_terms(l1: int, l2: int, L: int, normalize: bool) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero entries of C, or of ν · C: indices [term, (M, m1, m2)] and values."""
    dense = clebsch_gordan(l1, l2, L)
    return np.argwhere(dense), dense[dense != 0] * (normalization(l1, l2, L) if normalize else 1)

"""Real spherical harmonics, as polynomials in the components of u = (x, y, z).

    Y[l, ±m] = √2 N[l, m] · d^m P_l(z)/dz^m · (Re, Im) (x + iy)^m      (no √2 for m = 0)
    N[l, m]  = sqrt((2l+1) (l−m)! / (l+m)!)

Y[0, 0] = 1, and Y[l, m] is row l(l+1) + m. Models evaluate these very polynomials on vectors
slightly shorter than 1, so they must not be simplified with x² + y² + z² = 1.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

Exponents = tuple[int, int, int]


def _terms(l: int, m: int) -> Iterator[tuple[Exponents, float]]:
    order = abs(m)
    norm = math.sqrt((2 if m else 1) * (2 * l + 1) / math.perm(l + order, 2 * order))
    for k in range((l - order) // 2 + 1):
        legendre = (-1) ** k * math.comb(l, k) * math.comb(2 * l - 2 * k, l) / 2**l
        in_z = legendre * math.perm(l - 2 * k, order)
        for y_power in range(int(m < 0), order + 1, 2):
            in_plane = (-1) ** (y_power // 2) * math.comb(order, y_power)
            yield (order - y_power, y_power, l - 2 * k - order), norm * in_z * in_plane


@cache
def harmonic_polynomials(
    lmax: int, derivative: Exponents = (0, 0, 0)
) -> tuple[np.ndarray, np.ndarray]:
    """Exponents [monomial, 3] and coefficients [row, monomial] of Y, or of a partial derivative."""
    columns: dict[tuple[int, ...], np.ndarray] = {(0, 0, 0): np.zeros((lmax + 1) ** 2)}
    for l in range(lmax + 1):
        for m in range(-l, l + 1):
            for exponents, coefficient in _terms(l, m):
                factor = math.prod(map(math.perm, exponents, derivative))
                if factor:
                    lowered = tuple(e - d for e, d in zip(exponents, derivative, strict=True))
                    column = columns.setdefault(lowered, np.zeros((lmax + 1) ** 2))
                    column[l * (l + 1) + m] += factor * coefficient
    return np.array(list(columns)), np.stack(list(columns.values()), axis=1)

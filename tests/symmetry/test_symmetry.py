import itertools

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from sympy.physics.wigner import clebsch_gordan as sympy_coefficient

from tensorpotential.symmetry.blocks import fresh_blocks, harmonic_blocks
from tensorpotential.symmetry.clebsch_gordan import (
    _complex_coefficient,
    clebsch_gordan,
    normalization,
)
from tensorpotential.symmetry.harmonics import harmonic_polynomials
from tensorpotential.symmetry.products import ProductRules, built_in_drop_list, product_paths

U = np.array([2, 3, 6]) / 7
TRIPLES = [
    t for t in itertools.product(range(5), repeat=3) if abs(t[0] - t[1]) <= t[2] <= sum(t[:2])
]


def harmonics(lmax, u, derivative=(0, 0, 0)):
    exponents, coefficients = harmonic_polynomials(lmax, derivative)
    return coefficients @ np.prod(u**exponents, axis=1)


def test_harmonics_equal_scipys_legendre_functions():
    values, azimuth = harmonics(12, U), np.arctan2(U[1], U[0])
    for l in range(13):
        for m in range(-l, l + 1):
            norm = np.sqrt((2 * l + 1) / scipy.special.poch(l - abs(m) + 1, 2 * abs(m)))
            polar = (-1) ** m * norm * scipy.special.lpmv(abs(m), l, U[2])
            around = (
                np.sqrt(2) * (np.cos(m * azimuth) if m > 0 else np.sin(-m * azimuth)) if m else 1
            )
            assert values[l * (l + 1) + m] == pytest.approx(polar * around, abs=1e-11)


@pytest.mark.parametrize("axis", range(3))
def test_derivatives_of_harmonics(axis):
    unit = np.eye(3, dtype=int)[axis]
    slope = (harmonics(5, U + 1e-6 * unit) - harmonics(5, U - 1e-6 * unit)) / 2e-6
    assert_allclose(harmonics(5, U, tuple(unit.tolist())), slope, atol=1e-7)


def test_complex_coefficients_equal_sympys():
    for l1, l2, L in [(1, 1, 1), (2, 1, 2), (3, 2, 4), (4, 4, 3), (6, 5, 2)]:
        for m1, m2 in itertools.product(range(-l1, l1 + 1), range(-l2, l2 + 1)):
            if abs(m1 + m2) <= L:
                exact = float(sympy_coefficient(l1, l2, L, m1, m2, m1 + m2))
                assert _complex_coefficient(l1, m1, l2, m2, L) == pytest.approx(exact, abs=1e-14)


def test_real_coefficients_are_orthonormal_and_couple_harmonics_to_harmonics():
    y = [harmonics(4, U)[l * l : (l + 1) ** 2] for l in range(5)]
    for l1, l2, L in TRIPLES:
        c = clebsch_gordan(l1, l2, L)
        assert_allclose(np.einsum("Mab,Nab->MN", c, c), np.eye(2 * L + 1), atol=1e-13)
        if (l1 + l2 + L) % 2 == 0:
            assert_allclose(normalization(l1, l2, L) * c @ y[l2] @ y[l1], y[L], atol=1e-13)


def test_drop_lists_are_whole():
    assert (len(built_in_drop_list(False)), len(built_in_drop_list(True))) == (264, 2043)


def test_block_counts_of_products():
    def product(left, right, Lmax):
        rules = ProductRules(signed=False, symmetric=left is right, lmax=4, Lmax=Lmax)
        return tuple(path.out for path in product_paths(left, right, rules))

    a = harmonic_blocks(4)
    aa = product(a, a, 4)
    assert len(aa) == 27
    assert [len(product(aa, a, Lmax)) for Lmax in (0, 1, 3)] == [14, 45, 133]
    assert [len(product(aa, aa, Lmax)) for Lmax in (0, 1)] == [69, 172]


def test_plain_labels_lose_pairs_of_mixed_parity():
    f = fresh_blocks([(0, 1), (1, -1), (1, 1)])
    rules = dict(symmetric=True, lmax=1, Lmax=1, keep_parity=((0, 1), (1, -1), (1, 1)))
    plain = product_paths(f, f, ProductRules(signed=False, **rules))
    assert [path.out.history for path in plain] == ["(0,0)", "(1,1)", "(1,0)"]
    assert len(product_paths(f, f, ProductRules(signed=True, **rules))) == 8

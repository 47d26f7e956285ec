"""Spherical harmonics, Clebsch-Gordan coefficients and the blocks of equivariant tensors."""

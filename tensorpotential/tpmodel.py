"""Upstream GRACE's `TPModel`: a model whose weights can change."""

from tensorpotential.compat.tpmodel import ExtractBasisFunctions, TPModel

__all__ = ["ExtractBasisFunctions", "TPModel"]

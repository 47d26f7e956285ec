"""The arguments that make a preset small, medium or large."""

from typing import Any


def _sizes(**columns: tuple[Any, Any, Any]) -> dict[str, dict[str, Any]]:
    return {
        size: {key: values[k] for key, values in columns.items()}
        for k, size in enumerate(["small", "medium", "large"])
    }


def _densities(*exponents: float) -> list[list[float]]:
    return [[1.0, exponent] for exponent in exponents]


SIZES = {
    "FS": _sizes(
        rcut=(7, 7, 7),
        max_order=(3, 4, 4),
        lmax=([5, 5, 4], [5, 5, 4, 3], [5, 5, 4, 3]),
        n_rad_max=([20, 15, 10], [20, 15, 10, 5], [20, 20, 15, 10]),
        embedding_size=(32, 64, 72),
        fs_parameters=(
            _densities(1.0, 0.5),
            _densities(1.0, 0.5, 2, 0.75),
            _densities(1.0, 0.5, 2, 0.75, 1.5),
        ),
    ),
    "GRACE_1LAYER_v1_24": _sizes(
        rcut=(6, 6, 6),
        max_order=(3, 4, 4),
        lmax=(3, 4, 4),
        n_rad_max=(20, 32, 48),
        n_mlp_dens=(10, 12, 16),
    ),
    "GRACE_2LAYER_v1_24": _sizes(
        rcut=(6, 6, 6),
        max_order=(3, 4, 4),
        lmax=([3, 2], [3, 3], [4, 3]),
        n_rad_max=([20, 32], [32, 42], [32, 48]),
        n_mlp_dens=(8, 10, 12),
    ),
    "GRACE_1LAYER_latest": _sizes(
        rcut=(6, 6, 6),
        max_order=(4, 4, 4),
        lmax=(4, 4, 4),
        n_rad_max=(32, 32, 42),
        prod_func_n_max=(32, 64, 64),
        n_mlp_dens=(10, 12, 16),
        n_rad_base=(8, 8, 10),
    ),
    "GRACE_2LAYER_latest": _sizes(
        rcut=(6, 6, 6),
        max_order=(4, 4, 4),
        lmax=([4, 3], [4, 3], [4, 3]),
        indicator_lmax=(1, 1, 3),
        n_rad_max=([32, 32], [42, 32], [42, 32]),
        prod_func_n_max=([32, 32], [42, 64], [42, 64]),
        n_mlp_dens=(12, 16, 16),
        n_rad_base=(8, 10, 10),
    ),
}

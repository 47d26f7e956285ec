"""The presets, and the arguments of their standard sizes.

Every preset takes `element_map` first, such as {"Mo": 0, "Nb": 1}. Besides its own keywords, it
takes those of `parts.Draft`, such as `avg_n_neigh`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorpotential import instructions as ins
from tensorpotential.errors import OptionError, suggest
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.potentials.parts import FULL, NATURAL, Draft, check_order, per_entry

__all__ = [
    "FS",
    "GRACE_1LAYER",
    "GRACE_2LAYER",
    "LINEAR",
    "GRACE_1LAYER_latest",
    "GRACE_1LAYER_v1_24",
    "GRACE_1LAYER_v2",
    "GRACE_1LAYER_v2_25",
    "GRACE_2LAYER_latest",
    "GRACE_2LAYER_scaled",
    "GRACE_2LAYER_v1_24",
    "GRACE_2LAYER_v2_25",
]

Instructions = dict[str, Instruction]
Sizes = int | Sequence[int]
Limits = Sequence[int | None]
Cutoffs = Mapping[str, float] | str | None
ZblCutoff = Mapping[str, float] | float | None


def _preset(
    build: Callable[..., Instructions], passes_on_to: Callable[..., Any] | None = None
) -> Callable[..., Instructions]:
    """Turn a function of a `Draft` into a preset, which takes `element_map` and keywords.

    The preset accepts the keywords of `Draft`, `build` and `passes_on_to`, and refuses all others.
    """
    common = inspect.signature(Draft).parameters
    own = {
        name: parameter
        for function in filter(None, [build, passes_on_to])
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind == parameter.KEYWORD_ONLY
    }

    @functools.wraps(build)
    def preset(element_map: Mapping[str, int], **arguments: Any) -> Instructions:
        for key, value in arguments.items():
            unset_option = key in ("cutoff_dict", "zbl_cutoff") and value is None
            if key not in own and key not in common and not unset_option:
                hint = suggest(key, [*own, *common])
                raise OptionError(f"the preset {build.__name__} has no argument {key!r}. {hint}")
        for_draft = {key: arguments[key] for key in arguments.keys() & common}
        for_build = {key: arguments[key] for key in arguments.keys() & own}
        return build(Draft(element_map=element_map, **for_draft), **for_build)

    preset.__signature__ = inspect.Signature([*common.values(), *own.values()])  # type: ignore[attr-defined]
    return preset


@_preset
def LINEAR(
    d: Draft,
    *,
    rcut: float = 6.0,
    lmax: int = 4,
    basis_type: str = "SBessel",
    rad_base_normalized: bool = False,
    n_rad_base: int = 8,
    n_rad_max: int = 24,
    embedding_size: int = 32,
    max_order: int = 3,
    crad_init: str = "random",
    normalize_prod: bool = False,
) -> Instructions:
    """A model whose energy is linear in the products of the one-particle basis."""
    check_order(max_order)
    basis = d.radial_basis(basis_type, n_rad_base, rcut, normalized=rad_base_normalized)
    d.radial("R", "linear", basis, n_rad_max, lmax, init=crad_init)
    d.harmonics(lmax)
    d.embedding(embedding_size)
    terms = [d.density("A", "R")]
    for left, right, Lmax in [("A", "A", lmax), ("AA", "A", 0), ("AA", "AA", 0)][: max_order - 1]:
        settings = {"lmax": lmax, "Lmax": Lmax, "keep_parity": FULL, "normalize": normalize_prod}
        terms.append(d.add(ins.ProductFunction, left + right, left=left, right=right, **settings))
    d.invariants("E", terms, 1, cls=ins.FunctionReduce)
    d.target()
    d.read_out(ins.LinearOut2Target, ["E"], "LinearOut2ScalarTarget")
    return d.finish()


@_preset
def FS(
    d: Draft,
    *,
    rcut: float = 6.0,
    max_order: int = 4,
    lmax: Sizes = (5, 5, 4, 3),
    Lmax: Limits = (None, 3, 0, 0),
    max_sum_l: Limits = (None, None, 6, 4),
    lmax_hist: Limits = (None, None, None, 3),
    n_rad_max: Sizes = (20, 15, 10, 5),
    embedding_size: int = 64,
    fs_parameters: Sequence[Sequence[float]] = ((1.0, 1.0), (1.0, 0.5), (1.0, 2), (1.0, 0.75)),
    basis_type: str = "SBessel",
    rad_base_normalized: bool = False,
    n_rad_base: int = 20,
    crad_init: str = "random",
    normalize_prod: bool = True,
    parity: str = "real",
    simplify_prod: bool = True,
) -> Instructions:
    """A model whose energy is a Finnis-Sinclair embedding of a few densities.

    An argument that is a list has one entry for each order of the products.
    """
    check_order(max_order)
    if parity not in ("real", "full"):
        raise OptionError(f"parity cannot be {parity!r}. Use 'real' or 'full'.")
    given = {"lmax": lmax, "Lmax": Lmax, "max_sum_l": max_sum_l, "lmax_hist": lmax_hist}
    limits = {key: per_entry(key, value, max_order) for key, value in given.items()}
    widths = per_entry("n_rad_max", n_rad_max, max_order)

    basis = d.radial_basis(basis_type, n_rad_base, rcut, normalized=rad_base_normalized)
    d.radial("R", "linear", basis, widths[0], max(limits["lmax"]), init=crad_init)
    d.harmonics(max(limits["lmax"]))
    d.embedding(embedding_size)
    terms = [d.density("A", "R")]
    for k, (left, right) in enumerate([("A", "A"), ("AA", "A"), ("AA", "AA")][: max_order - 1], 1):
        product = d.add(
            ins.CropProductFunction,
            left + right,
            left=left,
            right=right,
            n_crop=widths[k],
            keep_parity=NATURAL if parity == "real" else FULL,
            normalize=normalize_prod,
            **{key: values[k] for key, values in limits.items()},
        )
        terms.append(product)
    d.target()
    d.invariants("E", terms, len(fs_parameters))
    d.read_out(ins.FSOut2ScalarTarget, ["E"], fs_parameters=fs_parameters)
    return d.finish()


@_preset
def GRACE_1LAYER_v1_24(
    d: Draft,
    *,
    rcut: float = 6.0,
    lmax: int = 4,
    max_order: int = 4,
    n_rad_max: int = 42,
    n_mlp_dens: int = 16,
    n_rad_base: int = 8,
    cutoff_function_order: int = 5,
    basis_type: str = "Cheb",
    embedding_size: int = 128,
    rad_base_normalized: bool = False,
    mlp_radial: bool = True,
    norm_out: str | None = None,
    full_origin_norm: bool = False,
    cutoff_dict: Cutoffs = None,
    zbl_cutoff: ZblCutoff = None,
) -> Instructions:
    """A model of one layer, as in the first foundation models."""
    p = cutoff_function_order
    basis = d.radial_basis(basis_type, n_rad_base, rcut, p, rad_base_normalized, cutoff_dict)
    d.radial("R", "tanh" if mlp_radial else "linear", basis, n_rad_max, lmax)
    d.harmonics(lmax)
    d.embedding(embedding_size)
    terms = d.products(d.density("A", "R"), max_order, n_rad_max, lmax)
    d.mlp_read_out([d.invariants("rho", terms, n_mlp_dens + 1)], normalize=norm_out)
    return d.finish(zbl_cutoff)


@_preset
def GRACE_1LAYER_latest(
    d: Draft,
    *,
    rcut: float = 6,
    lmax: int = 4,
    max_order: int = 4,
    n_rad_max: int = 32,
    prod_func_n_max: int = 64,
    n_mlp_dens: int = 16,
    n_rad_base: int = 10,
    cutoff_function_order: int = 16,
    basis_type: str = "Cheb",
    embedding_size: int = 128,
    cutoff_dict: Cutoffs = None,
    zbl_cutoff: ZblCutoff = None,
) -> Instructions:
    """The current model of one layer, in which an atom sees only its own neighbours."""
    p = cutoff_function_order
    basis = d.radial_basis(basis_type, n_rad_base, rcut, p, cutoff_dict=cutoff_dict)
    d.embedding(embedding_size)
    d.radial("R", "silu", basis, n_rad_max, lmax)
    d.harmonics(lmax)
    terms = d.products(d.density("A", "R"), max_order, prod_func_n_max, lmax, third_factor="A1")
    d.mlp_read_out([d.invariants("rho", terms, n_mlp_dens + 1, NATURAL)], activation="silu")
    return d.finish(zbl_cutoff, trainable_shift=True)


def _first_two_layers(
    d: Draft,
    scale: float,
    *,
    rcut: float = 5.0,
    lmax: Sizes = (3, 3),
    max_order: int = 4,
    indicator_lmax: int = 1,
    n_rad_max: Sizes = (32, 48),
    n_rad_base: int = 8,
    cutoff_function_order: int = 5,
    basis_type: str = "Cheb",
    embedding_size: int = 128,
    rad_base_normalized: bool = False,
    mlp_radial: bool = True,
    cutoff_dict: Cutoffs = None,
) -> tuple[list[str], list[str]]:
    """Add both layers of the first two-layer models, and return the products of each layer."""
    l0, l1 = per_entry("lmax", lmax, 2)[:2]
    n0, n1 = per_entry("n_rad_max", n_rad_max, 2)[:2]
    p, J = cutoff_function_order, indicator_lmax
    basis = d.radial_basis(basis_type, n_rad_base, rcut, p, rad_base_normalized, cutoff_dict)
    d.radial("R", "tanh" if mlp_radial else "linear", basis, n0, l0)
    d.harmonics(l0)
    d.embedding(embedding_size)
    first = d.products(d.density("A", "R"), max_order, n0, l0, Lmax_third=J)
    d.reduction("I0", first, [J, J, J, 0], 16, NATURAL[: J + 1], per_element=True, scale=scale)
    d.reduction("I", ["I0"], J, n1, NATURAL[: J + 1], scale=scale)
    d.radial("R1", "tanh", basis, n1, l0)
    d.density("B0", "R1")
    d.reduction("B", [d.messages(l0, l1, NATURAL), "B0"], l1, n1, NATURAL, scale=scale)
    return first, d.products("B", max_order, n1, l1)


@functools.partial(_preset, passes_on_to=_first_two_layers)
def GRACE_2LAYER_v1_24(
    d: Draft,
    *,
    n_mlp_dens: int = 10,
    norm_out: str | None = None,
    full_origin_norm: bool = False,
    zbl_cutoff: ZblCutoff = None,
    **layers: Any,
) -> Instructions:
    """A model of two layers, as in the first foundation models."""
    first, second = _first_two_layers(d, 1.0, **layers)
    d.mlp_read_out([d.invariants("I_out", first + second, n_mlp_dens + 1)], normalize=norm_out)
    return d.finish(zbl_cutoff)


@functools.partial(_preset, passes_on_to=_first_two_layers)
def GRACE_2LAYER_scaled(
    d: Draft,
    *,
    n_mlp_dens: int = 10,
    scales: Sequence[float] = (1, 1),
    zbl_cutoff: ZblCutoff = None,
    **layers: Any,
) -> Instructions:
    """GRACE_2LAYER_v1_24 with a scale on the reductions of each layer."""
    scale0, scale1 = per_entry("scales", scales, 2)[:2]
    first, second = _first_two_layers(d, scale0, **layers)
    d.invariants("I_out", first, n_mlp_dens + 1, scale=scale0)
    d.invariants("I_out2", second, n_mlp_dens + 1, scale=scale1)
    d.mlp_read_out(["I_out", "I_out2"])
    return d.finish(zbl_cutoff)


@_preset
def GRACE_2LAYER_latest(
    d: Draft,
    *,
    rcut: float = 6,
    lmax: Sizes = (4, 3),
    max_order: int = 4,
    indicator_lmax: int = 3,
    n_rad_max: Sizes = (42, 32),
    prod_func_n_max: Sizes = (42, 64),
    n_mlp_dens: int = 16,
    n_rad_base: int = 10,
    cutoff_function_order: int = 16,
    basis_type: str = "Cheb",
    embedding_size: int = 128,
    cutoff_dict: Cutoffs = None,
    zbl_cutoff: ZblCutoff = None,
) -> Instructions:
    """The current model of two layers, in which an atom also sees its neighbours' neighbours.

    An argument that is a pair has one entry for each layer.
    """
    l0, l1 = per_entry("lmax", lmax, 2)[:2]
    n0, n1 = per_entry("n_rad_max", n_rad_max, 2)[:2]
    w0, w1 = per_entry("prod_func_n_max", prod_func_n_max, 2)[:2]
    if w0 != n0 and max_order > 2:
        raise OptionError("the first entries of n_rad_max and prod_func_n_max must be equal.")
    J, J4 = indicator_lmax, min(indicator_lmax, 1)
    p = cutoff_function_order
    basis = d.radial_basis(basis_type, n_rad_base, rcut, p, cutoff_dict=cutoff_dict)
    d.harmonics(l0)
    d.embedding(embedding_size)
    d.radial("R", "silu", basis, n0, l0)
    first = d.products(d.density("A", "R"), max_order, w0, l0, Lmax_third=J, Lmax_fourth=J4)
    d.reduction("I1", first, [J, J, J, J4], 12, NATURAL, per_element=True)
    d.reduction("I", ["I1"], J, n1, NATURAL, init_vars=d.func_init)
    d.invariants("I_out_0", first, n_mlp_dens + 1)
    d.add(ins.InvariantLayerRMSNorm, "I_out_0_LN", inpt="I_out_0", type="only_nonlin")
    d.radial("R1", "silu", basis, n1, l0)
    d.density("B0", "R1")
    d.reduction("B", [d.messages(l0, l1, FULL), "B0"], l1, w1, FULL)
    second = d.products("B", max_order, w1, l1, second_parities=[*FULL, (0, -1)])
    d.invariants("I_out_1", second, n_mlp_dens + 1)
    d.add(ins.InvariantLayerRMSNorm, "I_1_LN", inpt="I_out_1", type="full")
    d.mlp_read_out(["I_out_0_LN", "I_1_LN"], activation="tanh")
    return d.finish(zbl_cutoff, trainable_shift=True)


# The other names that upstream GRACE has or had for them.
GRACE_1LAYER = GRACE_1LAYER_v2 = GRACE_1LAYER_v1_24
GRACE_2LAYER = GRACE_2LAYER_v1_24
GRACE_1LAYER_v2_25 = GRACE_1LAYER_latest
GRACE_2LAYER_v2_25 = GRACE_2LAYER_latest


def _sizes(**columns: tuple[Any, Any, Any]) -> dict[str, dict[str, Any]]:
    """Turn each argument's three values into the arguments of the three sizes."""
    return {
        size: {key: values[k] for key, values in columns.items()}
        for k, size in enumerate(["small", "medium", "large"])
    }


def _densities(*exponents: float) -> list[list[float]]:
    return [[1.0, exponent] for exponent in exponents]


# The arguments that make a preset small, medium or large.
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

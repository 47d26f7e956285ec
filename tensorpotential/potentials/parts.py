"""The parts that the presets share.

Checkpoints refer to instructions by name, so the names given here must stay those of upstream
GRACE.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorpotential import instructions as ins
from tensorpotential.errors import OptionError
from tensorpotential.instructions.instruction import Instruction, InstructionManager

Parities = Sequence[tuple[int, int]]

# Lists of (l, parity): true scalars, the parities of the spherical harmonics, and both parities.
SCALAR = [(0, 1)]
NATURAL = [(l, (-1) ** l) for l in range(7)]
FULL = SCALAR + [(l, parity) for l in range(1, 7) for parity in (-1, 1)]


def per_entry(name: str, value: Any, count: int) -> list[Any]:
    """Expand an argument to a list of at least `count` entries. One number stands for all."""
    entries = list(value) if isinstance(value, (list, tuple)) else [value] * count
    if len(entries) < count:
        raise OptionError(f"{name} cannot be {value!r}. Give one number, or {count} of them.")
    return entries


@dataclass(kw_only=True)
class Draft:
    """A model under construction: the arguments that every preset has, and the instructions so far.

    Each method adds instructions. Most return the name by which later instructions refer to them.
    """

    element_map: Mapping[str, int]
    avg_n_neigh: float | Mapping[int, float] = 1.0
    constant_out_shift: float = 0.0
    constant_out_scale: float = 1.0
    atomic_shift_map: Mapping[int, float] | None = None
    dense_nbr: bool = False  # upstream GRACE accepts it; here it has no effect
    func_init: str = "random"
    chem_init: str = "random"
    instructions: InstructionManager = field(default_factory=InstructionManager, init=False)

    def add(self, cls: type[Instruction], name: str | None = None, /, **settings: Any) -> str:
        """Add one instruction, which by default is named after its class."""
        name = name or cls.__name__
        with self.instructions:
            cls(name=name, **settings)
        return name

    def radial_basis(
        self,
        basis_type: str,
        count: int,
        rcut: float,
        p: float = 5,
        normalized: bool = False,
        cutoff_dict: Any = None,
    ) -> str:
        """Add the lengths and directions of the bonds, and their radial basis."""
        self.add(ins.BondLength)
        self.add(ins.ScaledBondVector, bond_length="BondLength")
        shared = {"bonds": "BondLength", "basis_type": basis_type, "nfunc": count}
        if cutoff_dict is None:
            return self.add(ins.RadialBasis, rcut=rcut, p=p, normalized=normalized, **shared)
        return self.add(
            ins.BondSpecificRadialBasisFunction,
            element_map=self.element_map,
            cutoff_dict=cutoff_dict,
            cutoff=rcut,
            cutoff_function_param=p,
            **shared,
        )

    def harmonics(self, lmax: int) -> None:
        """Add the spherical harmonics Y."""
        self.add(ins.SphericalHarmonic, "Y", vhat="ScaledBondVector", lmax=lmax)

    def embedding(self, size: int) -> None:
        """Add the chemical embedding Z."""
        settings = {"element_map": self.element_map, "embedding_size": size, "init": self.chem_init}
        self.add(ins.ScalarChemicalEmbedding, "Z", **settings)

    def radial(self, name: str, kind: str, basis: str, width: int, lmax: int, **more: Any) -> None:
        """Add a radial function. `kind` is "linear", or a network's activation: "tanh" or
        "silu"."""
        settings = {"basis": basis, "n_rad_max": width, "lmax": lmax, **more}
        layers = {"hidden_layers": [64, 64]}
        if kind == "linear":
            self.add(ins.LinearRadialFunction, name, **settings)
        elif kind == "tanh":
            self.add(ins.MLPRadialFunction, name, **layers, activation=kind, **settings)
        else:
            self.add(ins.MLPRadialFunction_v2, name, **layers, activation=[kind] * 2, **settings)

    def density(self, name: str, radial: str) -> str:
        """Add a one-particle basis with this radial function."""
        inputs = {"radial": radial, "angular": "Y", "indicator": "Z"}
        cls = ins.SingleParticleBasisFunctionScalarInd
        return self.add(cls, name, avg_n_neigh=self.avg_n_neigh, **inputs)

    def messages(self, lmax: int, Lmax: int, parities: Parities) -> str:
        """Add the second layer's basis YI, which sums the features I of the neighbours."""
        return self.add(
            ins.SingleParticleBasisFunctionEquivariantInd,
            "YI",
            radial="R1",
            angular="Y",
            indicator="I",
            lmax=lmax,
            Lmax=Lmax,
            keep_parity=parities,
            normalize=True,
            avg_n_neigh=self.avg_n_neigh,
        )

    def products(
        self,
        x: str,
        order: int,
        width: int,
        lmax: int,
        *,
        Lmax_third: int = 0,
        Lmax_fourth: int = 0,
        third_factor: str | None = None,
        second_parities: Parities = NATURAL,
    ) -> list[str]:
        """Add the powers of x up to this order, and return their names, beginning with x.

        Each product is taken after a linear map.
        """

        def mapped(name: str, left: str) -> str:
            return self.add(ins.FCRight2Left, name, left=left, right=x, n_out=width, norm_out=True)

        def product(name: str, left: str, right: str, Lmax: int, parities: Parities) -> None:
            limits = {"lmax": lmax, "Lmax": Lmax, "keep_parity": parities}
            self.add(ins.ProductFunction, name, left=left, right=right, normalize=True, **limits)

        check_order(order)
        if order >= 2:
            product(x * 2, mapped(f"{x}1", x), f"{x}1", lmax, second_parities)
        if order >= 3:
            product(x * 3, mapped(f"{x * 2}1", x * 2), third_factor or x, Lmax_third, NATURAL)
        if order >= 4:
            product(x * 4, mapped(f"{x * 2}2", x * 2), f"{x * 2}2", Lmax_fourth, NATURAL)
        return [x * k for k in range(1, order + 1)]

    def reduction(
        self,
        name: str,
        inputs: Sequence[str],
        ls_max: int | Sequence[int],
        width: int,
        parities: Parities,
        *,
        per_element: bool = False,
        cls: type[Instruction] = ins.FunctionReduceN,
        **more: Any,
    ) -> str:
        """Add a linear map from these inputs to `width` channels."""
        return self.add(
            cls,
            name,
            instructions=inputs,
            ls_max=per_entry("ls_max", ls_max, len(inputs))[: len(inputs)],
            n_out=width,
            allowed_l_p=parities,
            is_central_atom_type_dependent=per_element,
            number_of_atom_types=len(self.element_map) if per_element else None,
            **more,
        )

    def invariants(
        self, name: str, inputs: Sequence[str], width: int, parities: Parities = SCALAR, **more: Any
    ) -> str:
        """Add a reduction to scalars, with separate weights for each element."""
        return self.reduction(
            name, inputs, 0, width, parities, per_element=True, init_vars=self.func_init, **more
        )

    def target(self) -> None:
        """Add the atomic energy, to which the read-outs contribute."""
        self.add(ins.CreateOutputTarget, "atomic_energy")

    def read_out(
        self, cls: type[Instruction], origin: Sequence[str], name: str | None = None, **more: Any
    ) -> None:
        """Add a read-out from these features to the atomic energy."""
        self.add(cls, name, origin=origin, target="atomic_energy", **more)

    def mlp_read_out(self, origin: Sequence[str], **more: Any) -> None:
        """Add the atomic energy and the usual read-out, which has one hidden layer."""
        self.target()
        self.read_out(ins.LinMLPOut2ScalarTarget, origin, hidden_layers=[64], **more)

    def finish(
        self, zbl_cutoff: Any = None, trainable_shift: bool = False
    ) -> dict[str, Instruction]:
        """Add the scale, the shifts and the core repulsion, and return all instructions.

        The repulsion comes last, so that it is not scaled.
        """
        scale, shift = self.constant_out_scale, self.constant_out_shift
        shifts = self.atomic_shift_map
        if not trainable_shift or (scale, shift, shifts) != (1, 0, None):
            settings = {"scale": scale, "shift": shift, "atomic_shift_map": shifts}
            self.add(ins.ConstantScaleShiftTarget, None, target="atomic_energy", **settings)
        if trainable_shift:
            count = len(self.element_map)
            self.add(ins.TrainableShiftTarget, target="atomic_energy", number_of_atom_types=count)
        if zbl_cutoff is not None:
            zbl = {"cutoff": zbl_cutoff, "element_map": self.element_map}
            self.add(ins.ZBLPotential, "ZBL", bonds="BondLength", **zbl)
            self.read_out(ins.LinearOut2Target, ["ZBL"], "zbl_output")
        return self.instructions


def check_order(order: int) -> None:
    """Refuse a `max_order` that the presets do not have."""
    if order not in (1, 2, 3, 4):
        raise OptionError(f"max_order cannot be {order!r}. Use 1, 2, 3 or 4.")

"""The parts that presets are made of. Checkpoints are keyed by the instruction names given here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorpotential.errors import OptionError
from tensorpotential.instructions.catalog import CLASSES
from tensorpotential.instructions.instruction import Instruction, InstructionManager

Parities = Sequence[tuple[int, int]]

SCALAR = [(0, 1)]
NATURAL = [(l, (-1) ** l) for l in range(7)]
FULL = SCALAR + [(l, parity) for l in range(1, 7) for parity in (-1, 1)]


def per_entry(name: str, value: Any, count: int) -> list[Any]:
    """One number stands for all entries; a list may be longer than is needed."""
    entries = list(value) if isinstance(value, (list, tuple)) else [value] * count
    if len(entries) < count:
        raise OptionError(f"{name} cannot be {value!r}. Give one number, or {count} of them.")
    return entries


@dataclass(kw_only=True)
class Draft:
    """The arguments that every preset has, and the instructions made from them so far."""

    element_map: Mapping[str, int]
    avg_n_neigh: float | Mapping[int, float] = 1.0
    constant_out_shift: float = 0.0
    constant_out_scale: float = 1.0
    atomic_shift_map: Mapping[int, float] | None = None
    dense_nbr: bool = False  # has no effect
    func_init: str = "random"
    chem_init: str = "random"
    instructions: InstructionManager = field(default_factory=InstructionManager, init=False)

    def add(self, cls: str, name: str | None = None, /, **settings: Any) -> str:
        name = name or cls
        with self.instructions:
            CLASSES[cls](name=name, **settings)
        return name

    def head(
        self,
        basis_type: str,
        count: int,
        rcut: float,
        p: float = 5,
        normalized: bool = False,
        cutoff_dict: Any = None,
    ) -> str:
        """The lengths and directions of the bonds, and their radial basis."""
        self.add("BondLength")
        self.add("ScaledBondVector", bond_length="BondLength")
        shared = {"bonds": "BondLength", "basis_type": basis_type, "nfunc": count}
        if cutoff_dict is None:
            return self.add("RadialBasis", rcut=rcut, p=p, normalized=normalized, **shared)
        return self.add(
            "BondSpecificRadialBasisFunction",
            element_map=self.element_map,
            cutoff_dict=cutoff_dict,
            cutoff=rcut,
            cutoff_function_param=p,
            **shared,
        )

    def harmonics(self, lmax: int) -> None:
        self.add("SphericalHarmonic", "Y", vhat="ScaledBondVector", lmax=lmax)

    def embedding(self, size: int) -> None:
        settings = {"element_map": self.element_map, "embedding_size": size, "init": self.chem_init}
        self.add("ScalarChemicalEmbedding", "Z", **settings)

    def radial(self, name: str, kind: str, basis: str, width: int, lmax: int, **more: Any) -> None:
        """`kind` is "linear", "tanh" or "silu"."""
        kinds: dict[str, tuple[str, dict[str, Any]]] = {
            "linear": ("LinearRadialFunction", {}),
            "tanh": ("MLPRadialFunction", {"hidden_layers": [64, 64], "activation": "tanh"}),
            "silu": (
                "MLPRadialFunction_v2",
                {"hidden_layers": [64, 64], "activation": ["silu"] * 2},
            ),
        }
        cls, settings = kinds[kind]
        self.add(cls, name, basis=basis, n_rad_max=width, lmax=lmax, **settings, **more)

    def density(self, name: str, radial: str) -> str:
        inputs = {"radial": radial, "angular": "Y", "indicator": "Z"}
        cls = "SingleParticleBasisFunctionScalarInd"
        return self.add(cls, name, avg_n_neigh=self.avg_n_neigh, **inputs)

    def messages(self, lmax: int, Lmax: int, parities: Parities) -> str:
        return self.add(
            "SingleParticleBasisFunctionEquivariantInd",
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
        """x and its products up to this order, each taken after a linear map."""

        def mapped(name: str, left: str) -> str:
            return self.add("FCRight2Left", name, left=left, right=x, n_out=width, norm_out=True)

        def product(name: str, left: str, right: str, Lmax: int, parities: Parities) -> None:
            limits = {"lmax": lmax, "Lmax": Lmax, "keep_parity": parities}
            self.add("ProductFunction", name, left=left, right=right, normalize=True, **limits)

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
        cls: str = "FunctionReduceN",
        **more: Any,
    ) -> str:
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
        return self.reduction(
            name, inputs, 0, width, parities, per_element=True, init_vars=self.func_init, **more
        )

    def target(self) -> None:
        self.add("CreateOutputTarget", "atomic_energy")

    def read_out(
        self, cls: str, origin: Sequence[str], name: str | None = None, **more: Any
    ) -> None:
        self.add(cls, name, origin=origin, target="atomic_energy", **more)

    def mlp_read_out(self, origin: Sequence[str], **more: Any) -> None:
        self.target()
        self.read_out("LinMLPOut2ScalarTarget", origin, hidden_layers=[64], **more)

    def tail(self, zbl_cutoff: Any = None, trainable_shift: bool = False) -> dict[str, Instruction]:
        """Scale and shifts, and then the core repulsion, which is thus not scaled."""
        scale, shift, shifts = (
            self.constant_out_scale,
            self.constant_out_shift,
            self.atomic_shift_map,
        )
        if not trainable_shift or (scale, shift, shifts) != (1, 0, None):
            settings = {"scale": scale, "shift": shift, "atomic_shift_map": shifts}
            self.add("ConstantScaleShiftTarget", None, target="atomic_energy", **settings)
        if trainable_shift:
            count = len(self.element_map)
            self.add("TrainableShiftTarget", target="atomic_energy", number_of_atom_types=count)
        if zbl_cutoff is not None:
            zbl = {"cutoff": zbl_cutoff, "element_map": self.element_map}
            self.add("ZBLPotential", "ZBL", bonds="BondLength", **zbl)
            self.read_out("LinearOut2Target", ["ZBL"], "zbl_output")
        return self.instructions


def check_order(order: int) -> None:
    if order not in (1, 2, 3, 4):
        raise OptionError(f"max_order cannot be {order!r}. Use 1, 2, 3 or 4.")

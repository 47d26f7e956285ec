"""A model as a PyTorch module. docs/frameworks.md is the manual."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tensorpotential.errors import OptionError
from tensorpotential.execution.loading import load_model
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.torch.arrays import TorchArrays
from tensorpotential.execution.torch.batches import TensorBatch, evaluate
from tensorpotential.execution.torch.dense import TorchRun
from tensorpotential.model import Model
from tensorpotential.model.locate import AnyPath
from tensorpotential.program.inference import TrainableProgram

if TYPE_CHECKING:
    from ase import Atoms


_PRECISIONS = {torch.float32: "float32", torch.float64: "float64"}


def to_tensors(structures: "Atoms | Iterable[Atoms]") -> dict[str, torch.Tensor]:
    """Convert one or several ASE structures to the keywords of `Potential.forward`."""
    from ase import Atoms

    if not (given := [structures] if isinstance(structures, Atoms) else list(structures)):
        raise OptionError("a batch needs at least one structure.")
    arrays = {
        "numbers": np.concatenate([atoms.numbers for atoms in given]),
        "positions": np.concatenate([atoms.positions for atoms in given]),
        "cell": np.array([atoms.cell.array for atoms in given]),
        "pbc": np.array([atoms.pbc for atoms in given]),
        "batch": np.repeat(range(len(given)), [len(atoms) for atoms in given]),
    }
    return {name: torch.from_numpy(x) for name, x in arrays.items()}


class Potential(torch.nn.Module):
    """A GRACE model as a PyTorch module.

    `model` is a `Model`, or anything that `load_model` takes. Its trainable weights become
    parameters, and the others buffers.
    """

    def __init__(self, model: Any, *, checkpoint: AnyPath | None = None) -> None:
        super().__init__()
        self._model = found = load_model(model, checkpoint)
        self.elements, self.cutoff = found.elements, found.cutoff
        for name, spec in found.lowered.weights.items():
            tensor = torch.from_numpy(np.array(found.weights[name]))
            if spec.trainable:
                self.register_parameter(_key(name), torch.nn.Parameter(tensor))
            else:
                self.register_buffer(_key(name), tensor)
        # This empty buffer follows .to(), .float() and .double(), and so records device and dtype.
        self._marker: torch.Tensor
        self.register_buffer("_marker", torch.zeros(0, dtype=getattr(torch, found.dtype)), False)
        self._prepared: dict[Any, tuple[TrainableProgram, TorchRun, BondFinder]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": {}}

    def forward(
        self,
        numbers: Any,
        positions: Any,
        cell: Any = None,
        pbc: Any = None,
        batch: Any = None,
        *,
        forces: bool = True,
    ) -> dict[str, torch.Tensor]:
        """Compute `energy` and `energies`. With `forces`, add `forces`, `virial` and `stress`.

        `batch` gives the index of each atom's structure. Without it, all atoms form one structure.
        """
        program, run, search = self._prepare()
        given = TensorBatch.of(numbers, positions, cell, pbc, batch, run.xp.device)
        operands = program.operand_values(run.xp, self._weights(), run.precision)
        return evaluate(replace(run, constants=operands), search, given, forces)

    def to_model(self) -> Model:
        """Return a `Model` with the current weights, in their current precision."""
        arrays = {name: x.detach().cpu().numpy() for name, x in self._weights().items()}
        return Model(self._model.instructions, arrays, dtype=self._precision())

    def extra_repr(self) -> str:
        return f"elements={' '.join(self.elements)}, cutoff={self.cutoff:g}"

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: getattr(self, _key(name)) for name in self._model.weights}

    def _precision(self) -> str:
        if self._marker.dtype not in _PRECISIONS:
            raise OptionError(
                f"a potential cannot run in {self._marker.dtype}. Load it again, and use float32 "
                "or float64."
            )
        return _PRECISIONS[self._marker.dtype]

    def _prepare(self) -> tuple[TrainableProgram, TorchRun, BondFinder]:
        precision, device = key = self._precision(), self._marker.device
        if key not in self._prepared:
            program = TrainableProgram.of(self._model.lowered.program)
            run = TorchRun(program.schedule, precision, TorchArrays(device))
            search = BondFinder(self.elements, program.schedule.program.cutoffs)
            self._prepared[key] = program, run, search
        return self._prepared[key]


def _key(name: str) -> str:
    return name.replace(".", "/")  # a dot would mean a submodule

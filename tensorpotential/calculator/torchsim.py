"""A model for TorchSim's batched relaxation and MD. docs/frameworks.md is the manual."""

from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from tensorpotential._support.extras import require

require("torch_sim", extra="torchsim")

import torch
from torch_sim.models.interface import ModelInterface

from tensorpotential._support.precision import precision_name
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.errors import OptionError, suggest
from tensorpotential.execution.loading import load_model
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.torch.arrays import TorchArrays
from tensorpotential.execution.torch.batches import TensorBatch, evaluate
from tensorpotential.execution.torch.dense import TorchRun
from tensorpotential.model.locate import AnyPath
from tensorpotential.program.inference import for_inference
from tensorpotential.program.schedule import schedule

_BACKENDS = ("auto", "native", "torch")


class GraceModel(ModelInterface):  # type: ignore[misc]
    """A GRACE model with TorchSim's model interface.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        checkpoint: The checkpoint to use instead of the one beside model.yaml.
        device: The device of TorchSim's state. By default a GPU, if there is one.
        dtype: The dtype of TorchSim's state.
        backend: "native" or "torch". "auto" is native on the CPU, where that is much faster.
        precision: The precision of the network. By default, that of the weights.
    """

    def __init__(
        self,
        model: Any,
        *,
        checkpoint: AnyPath | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float64,
        backend: str = "auto",
        precision: Any = None,
    ) -> None:
        super().__init__()
        if backend not in _BACKENDS:
            raise OptionError(f"there is no backend {backend!r}. {suggest(backend, _BACKENDS)}")
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dtype, self._compute_forces, self._compute_stress = dtype, True, True
        self._memory_scales_with = "n_atoms_x_density"
        found = load_model(model, checkpoint)
        precision = precision_name(precision or found.dtype)
        self._calculator = None
        if backend == "native" or (backend == "auto" and self._device.type == "cpu"):
            self._calculator = TPCalculator(found, backend="native", precision=precision)
        else:
            plan = schedule(for_inference(found.lowered.program, found.weights), in_phases=False)
            self._run = TorchRun(plan, precision, TorchArrays(self._device))
            self._search = BondFinder(found.elements, plan.program.cutoffs)

    @torch.no_grad()
    def forward(self, state: Any, **_: Any) -> dict[str, torch.Tensor]:
        """Compute the energy, forces and stress of all structures in a TorchSim state."""
        cells = state.row_vector_cell
        given = state.atomic_numbers, state.positions, cells, state.pbc, state.system_idx
        batch = TensorBatch.of(*given, self._device)
        if self._calculator is None:
            found = evaluate(self._run, self._search, batch, with_forces=True)
        else:
            found = self._natively(batch)
        return {
            key: found[key].to(self._device, self._dtype) for key in ("energy", "forces", "stress")
        }

    def _natively(self, batch: TensorBatch) -> dict[str, torch.Tensor]:
        members, structures = zip(*batch.on_host(), strict=True)
        atoms = [Atoms(x.numbers, x.positions, cell=x.cell, pbc=x.pbc) for x in structures]
        found = predict_structures(
            atoms, self._calculator, properties=("energy", "forces", "stress")
        )
        forces = np.zeros(batch.positions.shape)
        forces[np.concatenate(members)] = np.concatenate(found["forces"])
        stresses = np.array([np.zeros(6) if x is None else x for x in found["stress"]])
        arrays = {"energy": np.array(found["energy"]), "forces": forces}
        arrays["stress"] = voigt_6_to_full_3x3_stress(stresses)
        return {key: torch.from_numpy(x) for key, x in arrays.items()}

"""Runs an exported ONNX file with onnxruntime, on the CPU."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpotential._support.extras import require
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.execution.executor import Detail, Gradient, Prediction, assemble
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Structure
from tensorpotential.model.formats.onnx_file import SIGNATURE, OnnxFile


class OnnxExecutor:
    """Finds the bonds, and passes them to the graph of an ONNX file."""

    def __init__(self, file: OnnxFile, threads: int) -> None:
        self._file, self._threads = file, threads
        self._search = BondFinder(file.elements, file.cutoffs)
        self._sessions = {os.getpid(): self._new_session()}

    def _new_session(self) -> Any:
        runtime = require("onnxruntime", extra="onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        try:
            session = runtime.InferenceSession(
                self._file.content, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors have no common base class
            problem = str(error).strip().partition("\n")[0][:300]
            raise ModelError(
                f"onnxruntime {runtime.__version__} cannot load {self._file.path} ({problem}). "
                "Update onnxruntime, or export the model again."
            ) from None
        if {x.name for x in [*session.get_inputs(), *session.get_outputs()]} != SIGNATURE.keys():
            raise ModelError(f"{self._file.path} lacks the inputs and outputs of a GRACE export.")
        return session

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        # After a fork, the parent's session has no threads. It can be neither used nor freed.
        if os.getpid() not in self._sessions:
            self._sessions[os.getpid()] = self._new_session()
        bonds = self._search(structure, species)
        integers = {"species": species, "centers": bonds.centers, "neighbors": bonds.neighbors}
        inputs = {name: x.astype(np.int64) for name, x in integers.items()}
        energies, forces, virial, gradients = self._sessions[os.getpid()].run(
            ["energies", "forces", "virial", "bond_gradients"],
            {**inputs, "bond_vectors": bonds.vectors},
        )
        found = assemble(bonds, energies, gradients)
        assert found.gradient
        return replace(found, gradient=Gradient(forces, virial, found.gradient.atom_virials))

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        raise OptionError(f"{self._file.path} has no {name}. Pass the model that it comes from.")

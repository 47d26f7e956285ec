"""Runs a SavedModel through its own signatures, for those whose architecture is unknown."""

import logging
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential._support.progress import working
from tensorpotential.errors import ModelError, OptionError, suggest
from tensorpotential.execution.executor import Detail, Gradient, Prediction, assemble
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.execution.tf.arrays import without_tf32
from tensorpotential.model.formats.saved_model import GRAPH, OpaqueSavedModel

# The stateful operations that are allowed, because they touch only the graph's own variables.
_HARMLESS = re.compile(
    r"(Read|Assign|AssignAdd|AssignSub)VariableOp|VarHandleOp|VarIsInitializedOp|VariableShape"
    r"|ResourceGather(Nd)?|DisableCopyOnRead|RestoreV2|StatefulPartitionedCall|While|If|Case|Assert"
)
_SAVING = ("SaveV2", "MergeV2Checkpoints")
_UNSAFE_WITHOUT_STATE = ("PyFuncStateless", "ReadFile", "MatchingFiles")

_FAR = 52.0  # Å along each axis, for padding bonds
_GROWTH = 1.3  # the ratio of one padded size to the next
# A compiled size is reused if it is at most this many times too large, or if it is small anyway.
_MOST_WASTE, _FEWEST_BONDS = 3, 8192

_log = logging.getLogger(__name__)


def side_effects(path: Path) -> Iterator[str]:
    """Yield the operations in a saved_model.pb that do more than compute.

    Examples are writing files and calling Python. The file is only parsed, so none of them runs.
    """
    for meta in SavedModel.FromString(path.read_bytes()).meta_graphs:
        bodies = {f.signature.name: f.node_def for f in meta.graph_def.library.function}
        # Every export has a function that saves its variables, which nothing else calls.
        called = set(meta.object_graph_def.concrete_functions)
        for node in (node for body in bodies.values() for node in body):
            called.add(node.op)
            called.update(f.name for x in node.attr.values() for f in [x.func, *x.list.func])
        for name, body in [(None, meta.graph_def.node), *bodies.items()]:
            for op in {node.op for node in body} - bodies.keys():
                if op in _SAVING and name and name not in called:
                    continue
                definition = op_def_registry.get(op)
                is_stateful = definition is not None and definition.is_stateful
                if op in _UNSAFE_WITHOUT_STATE or (is_stateful and not _HARMLESS.fullmatch(op)):
                    yield op


@contextmanager
def _without_glob_characters(folder: Path) -> Iterator[Path]:
    """Yield a path to `folder` that TensorFlow cannot mistake for a glob pattern."""
    if not set("*?[\\") & set(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as parent:
        (link := Path(parent, "export")).symlink_to(folder.resolve())
        yield link


def load_saved_model(folder: Path) -> Any:
    """Load a SavedModel with TensorFlow, unless its graph has side effects."""
    try:
        for op in side_effects(folder / GRAPH):
            raise ModelError(
                f"{folder} is refused: its graph has the operation {op}, which no potential needs."
            )
        with working("Loading the SavedModel"), _without_glob_characters(folder) as plain:
            return tf.saved_model.load(str(plain))
    except ModelError:
        raise
    except Exception as error:  # TensorFlow and protobuf raise many kinds for a damaged file
        problem = str(error).strip().partition("\n")[0][:300]
        raise ModelError(f"TensorFlow cannot load {folder} ({problem}). Copy it again.") from None


class SavedModelExecutor:
    """Finds the bonds, pads them to one of a few sizes, and calls a signature."""

    def __init__(self, source: OpaqueSavedModel, quiet: bool = False) -> None:
        self._source, self._quiet = source, quiet
        self._loaded = load_saved_model(source.path)
        self._search = BondFinder(source.elements, source.cutoffs)
        signatures = self._loaded.signatures
        self._function = signatures.get("compute") or signatures.get("serving_default")
        if self._function is None or "atomic_energy" not in self._function.structured_outputs:
            raise ModelError(f"{source.path} is a SavedModel, but not of a GRACE potential.")
        self.sizes: list[tuple[int, int]] = []
        self._has_run: set[tuple[int, int, int]] = set()
        self._lock = ForkSafeLock()

    def compute(self, structure: Structure, species: np.ndarray, detail: Detail) -> Prediction:
        bonds, outputs = self._run(structure, species)
        energies = outputs["atomic_energy"][: len(species), 0]
        if "z_pair_f" in outputs:
            return assemble(bonds, energies, -outputs["z_pair_f"][: len(bonds.centers)])
        found = assemble(bonds, energies, None)
        gradient = Gradient(outputs["total_f"][: len(species)], outputs["virial"].ravel(), None)
        return Prediction(found.energy, energies, found.shortest_distance, gradient)

    def output(self, structure: Structure, species: np.ndarray, name: str, size: int) -> np.ndarray:
        if name not in (known := self._function.structured_outputs):
            raise OptionError(f"{self._source.path} has no output {name!r}. {suggest(name, known)}")
        return self._run(structure, species)[1][name][: len(species)]

    def grades(self, structure: Structure, species: np.ndarray) -> np.ndarray:
        """Compute the grades of a cluster model, as `Grader.grades` returns them."""
        outputs = self._run(structure, species, "compute_uq_gamma_only", "compute_uq")[1]
        columns = [outputs[name] for name in ("gamma", "atomic_sigma", "gmm_cluster", "features")]
        return np.column_stack(columns)[: len(species)]

    def grade_gradient(self, structure: Structure, species: np.ndarray) -> Gradient:
        """Compute the gradient of the grades, as `Grader.gradient` returns it."""
        outputs = self._run(structure, species, "compute_uq")[1]
        return Gradient(
            -outputs["dsigma_dr"][: len(species)], -outputs["virial_sigma"].ravel(), None
        )

    def _padded_size(self, atoms: int, bonds: int) -> tuple[int, int]:
        """Choose the numbers of atoms and bonds to pad to, compiled if possible.

        There is always at least one padding atom, to which the padding bonds belong.
        """
        for size in sorted(self.sizes, key=lambda size: size[1]):
            if atoms < size[0] and bonds <= size[1] <= max(_MOST_WASTE * bonds, _FEWEST_BONDS):
                return size
        most = math.ceil(_GROWTH ** math.ceil(math.log(1.05 * bonds + 64, _GROWTH)))
        size = math.ceil(max(_GROWTH * atoms + 1, most / 16)), most
        self.sizes.append(size)
        if not self._quiet:
            _log.warning("Compiling %s for up to %d atoms and %d bonds", self._source.path, *size)
        return size

    def _run(
        self, structure: Structure, species: np.ndarray, *signatures: str
    ) -> tuple[Bonds, dict[str, np.ndarray]]:
        """Call the first of `signatures` that the model has, or by default `compute`."""
        found = [x for name in signatures if (x := self._loaded.signatures.get(name)) is not None]
        if signatures and not found:
            raise ModelError(f"{self._source.path} lacks {signatures[-1]}. Export it anew.")
        function = found[0] if found else self._function
        bonds = self._search(structure, species)
        with self._lock, without_tf32():
            atoms, count = self._padded_size(len(species), len(bonds.centers))
            extra = (0, count - len(bonds.centers))
            mu = np.pad(species, (0, atoms - len(species)))
            i, j = (
                np.pad(x, extra, constant_values=atoms - 1)
                for x in (bonds.centers, bonds.neighbors)
            )
            data = {
                "bond_vector": np.pad(bonds.vectors, (extra, (0, 0)), constant_values=_FAR),
                "ind_i": i,
                "ind_j": j,
                "mu_i": mu[i],
                "mu_j": mu[j],
                "atomic_mu_i": mu,
                "batch_tot_nat": atoms,
                "batch_tot_nat_real": len(species),
                "n_struct_total": 1,
                "map_atoms_to_structure": 0 * mu,
                "map_bonds_to_structure": 0 * i,
                "n_neigh_real": len(bonds.centers),
            }
            declared = function.structured_input_signature[1]
            for name in declared.keys() - data.keys():
                raise ModelError(f"{self._source.path} needs the unknown input {name!r}.")
            inputs = {name: tf.constant(data[name], spec.dtype) for name, spec in declared.items()}
            key = id(function), atoms, count
            with nullcontext() if key in self._has_run else working("Compiling the SavedModel"):
                outputs = function(**inputs)
            self._has_run.add(key)
        return bonds, {name: x.numpy().astype(float) for name, x in outputs.items()}

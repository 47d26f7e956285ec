"""Reading and writing a model's weights as a TensorFlow checkpoint, without TensorFlow.

A checkpoint holds tensors by key (see tensor_bundle.py), and an object graph whose leaves name
those keys. The keys depend on how the checkpoint was made, so the reader finds each variable by
walking the graph: root → model → instructions → instruction → variable.
"""

import glob
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tensorpotential import instructions as ins
from tensorpotential._support.atomic_write import note_inputs
from tensorpotential.errors import ModelError, errors_at
from tensorpotential.instructions.display_names import display_name
from tensorpotential.instructions.fit_record import InstructionDict
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.model_yaml import ModelYaml, listed_elements, read_model_yaml
from tensorpotential.instructions.weights import WeightSpec
from tensorpotential.model.formats.protobuf import Message, WireError, field
from tensorpotential.model.formats.tensor_bundle import (
    DamagedCheckpoint,
    TensorBundle,
    damaged,
    encode_bundle,
)
from tensorpotential.model.model import Model
from tensorpotential.program.weight_store import StoredArray, WeightStore

COUNTERS = ("step", "epoch")

# A weight with this many elements and numbers stays in its file until it is needed, because most
# simulations use only a few of the elements.
_MANY_ELEMENTS, _MANY_NUMBERS = 16, 50_000
_LONGEST_PATH = 4096  # characters, in the object graph


def stored_variables(model: Model) -> dict[str, dict[str, np.ndarray]]:
    """The variables that a checkpoint holds, by instruction and path.

    They are the weights, and the tables of elements that upstream GRACE stores beside them.
    """
    variables: dict[str, dict[str, np.ndarray]] = {name: {} for name in model.instructions}
    for name, array in model.weights.items():
        instruction, path = name.split("/", 1)
        variables[instruction][path] = array
    for name, item in model.instructions.items():
        if isinstance(item, (ins.ScalarChemicalEmbedding, ins.ZBLPotential)):
            listed = listed_elements(item)
            variables[name]["element_map_symbols"] = np.array([s.encode() for s in listed], object)
            variables[name]["element_map_index"] = np.array(list(listed.values()), np.int32)
    return variables


class _ObjectTree:
    """Builds the object graph of a new checkpoint from the paths of its variables."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, ...], int] = {(): 0}
        self._nodes = [b""]
        self._tensors: dict[str, np.ndarray] = {}

    def _node(self, path: tuple[str, ...]) -> int:
        if path not in self._numbers:
            parent = self._node(path[:-1])
            self._numbers[path] = len(self._nodes)
            self._nodes[parent] += field(1, field(1, len(self._nodes)) + field(2, path[-1]))
            self._nodes.append(b"")
        return self._numbers[path]

    def add(self, path: tuple[str, ...], array: np.ndarray, shown: str) -> None:
        """Add a variable. `shown` is its name for users."""
        key = "/".join(edge.replace(".", "..") for edge in path) + "/.ATTRIBUTES/VARIABLE_VALUE"
        number = self._node(path)
        self._nodes[number] += field(
            2, field(1, "VARIABLE_VALUE") + field(2, shown) + field(3, key)
        )
        self._tensors[key] = array

    def add_alias(self, path: tuple[str, ...], edge: str) -> None:
        """Give the object at `path` a second name in its parent."""
        child = self._node(path)
        self._nodes[self._node(path[:-1])] += field(1, field(1, child) + field(2, edge))

    def tensors(self) -> dict[str, np.ndarray]:
        """All tensors by key, including the one that holds the graph itself."""
        graph = b"".join(field(1, node) for node in self._nodes)
        return {**self._tensors, "_CHECKPOINTABLE_OBJECT_GRAPH": np.array(graph, object)}


def checkpoint_tensors(
    model: Model,
    keyed_by_position: bool = False,
    counters: Mapping[str, int] = {},
    beside: Mapping[str, np.ndarray] = {},
) -> dict[str, np.ndarray]:
    """The tensors of a model's checkpoint, by key.

    `counters` has the step and the epoch. `beside` has further variables, by their paths from the
    root.
    """
    tree, instructions = _ObjectTree(), model.instructions
    for position, (name, variables) in enumerate(stored_variables(model).items()):
        owner = ("model", "instructions", str(position) if keyed_by_position else name)
        # With the name as a second key, the checkpoint fits both forms of its model.yaml.
        if keyed_by_position and not name.isdigit():
            tree.add_alias(owner, name)
        for path, array in variables.items():
            tree.add((*owner, *path.split("/")), array, display_name(instructions[name], path))
    for name in COUNTERS:
        tree.add((name,), np.array(counters.get(name, 0), np.int32), name)
    for path, array in {"intra_epoch_save": np.array(False), **beside}.items():
        tree.add(tuple(path.split("/")), array, path)
    return tree.tensors()


def encode_checkpoint(
    model: Model, prefix: Path, keyed_by_position: bool = False
) -> dict[Path, bytes]:
    """The bytes of the files of a model's checkpoint, by path."""
    return encode_bundle(prefix, checkpoint_tensors(model, keyed_by_position))


class ObjectGraph:
    """The object graph of a stored checkpoint. A node is a number, and 0 is the root.

    None stands for a node that does not exist. The methods accept it, so that calls can be chained.
    """

    def __init__(self, bundle: TensorBundle) -> None:
        self.bundle = bundle
        serialized = bundle.read("_CHECKPOINTABLE_OBJECT_GRAPH")
        try:
            if serialized.dtype != object or serialized.size != 1:
                raise WireError("it is not a string")
            nodes = Message(serialized.item()).messages(1)
            self._children = [{c.text(2): c.number(1) for c in n.messages(1)} for n in nodes]
            self.keys = {k: a.text(3) for k, n in enumerate(nodes) for a in n.messages(2)}
        except WireError as error:
            raise damaged(bundle.index_path, f"object graph: {error}") from None

    def children(self, node: int | None) -> dict[str, int]:
        """The children of a node, by name."""
        return self._children[node] if node is not None and node < len(self._children) else {}

    def find(self, node: int | None, path: str) -> int | None:
        """Follow a path such as "model/instructions" from a node."""
        for name in path.split("/"):
            node = self.children(node).get(name)
        return node

    def value(self, node: int | None) -> np.ndarray | None:
        """Read the tensor of a node, if it is a variable."""
        return self.bundle.read(self.keys[node]) if node in self.keys else None

    def variables_below(self, start: dict[str, int]) -> dict[int, str]:
        """The variables at and below these named nodes, each with its shortest path."""
        paths = {node: name for name, node in start.items()}
        queue = list(paths)
        for node in queue:  # grows while it is walked
            for name, child in self.children(node).items():
                if child not in paths:
                    paths[child] = f"{paths[node]}/{name}"
                    if len(paths[child]) > _LONGEST_PATH:
                        raise damaged(self.bundle.index_path, "its objects are nested too deeply")
                    queue.append(child)
        return {node: path for node, path in paths.items() if node in self.keys}


def read_model(yaml_path: Path, prefix: Path) -> Model:
    """Read a model from its model.yaml and its checkpoint."""
    return restore(read_model_yaml(yaml_path), prefix, yaml_path)


def read_counters(prefix: Path) -> dict[str, int]:
    """Read the step and the epoch of a checkpoint. A missing one is 0."""
    graph = ObjectGraph(TensorBundle(prefix))
    values = {name: graph.value(graph.find(0, name)) for name in COUNTERS}
    for name, value in values.items():
        if value is not None and (
            value.size != 1 or value.dtype.kind not in "if" or not np.isfinite(value)
        ):
            raise damaged(graph.bundle.index_path, f"its {name} is not a number")
    return {name: 0 if value is None else int(value.item()) for name, value in values.items()}


def stored_elements_and_cutoffs(prefix: Path) -> tuple[list[str], np.ndarray] | None:
    """Read the elements and the cutoff, or matrix of cutoffs, from a SavedModel's variables.

    The result is None if the variables do not hold them.
    """
    graph = ObjectGraph(TensorBundle(prefix))

    def values(path: str) -> list[np.ndarray]:
        nodes = graph.children(graph.find(0, "instructions")).values()
        return [x for node in nodes if (x := graph.value(graph.find(node, path))) is not None]

    tables = values("element_map_symbols"), values("element_map_index")
    matrices, radii = values("bond_cutoff_map"), values("basis_function/rc") + values("rc")
    try:
        symbols = [symbol.decode() for symbol in tables[0][0][np.argsort(tables[1][0])]]
        cutoffs = np.array(matrices or radii, float).max(axis=0)
        return symbols, cutoffs.reshape((len(symbols),) * 2 if matrices else ())
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def restore(description: ModelYaml, prefix: Path, yaml_path: Path | str = "the model") -> Model:
    """Make a model from its instructions and a checkpoint that holds exactly their weights.

    The model gets the dtype of the checkpoint, since older model.yaml files do not state one.
    `yaml_path` names the instructions in messages.
    """
    with errors_at(yaml_path):
        lowered = lower(description.instructions, "float64")
    if undecided := lowered.undecided_bases:
        raise ModelError(
            f"{yaml_path}: another radial basis reaches beyond the cutoffs by pair of "
            f"{undecided[0]!r}. Upstream GRACE and our release 1.0 end all bonds at the "
            "cutoffs by pair, so that the energy jumps there. If one of them fitted these weights, "
            f"give {undecided[0]!r} the key `cuts_longer_bases: true` to keep its "
            "results. With `cuts_longer_bases: false`, each basis has its whole range."
        )
    specs = lowered.weights

    files = prefix.parent.glob(f"{glob.escape(prefix.name)}.*")
    note_inputs(path for path in files if path.stem == prefix.name)
    note_inputs([yaml_path] if isinstance(yaml_path, Path) else [])
    graph = ObjectGraph(TensorBundle(prefix))
    stored = graph.children(graph.find(0, "model/instructions") or graph.find(0, "instructions"))
    try:
        nodes = _instruction_nodes(description, stored)
        _check_elements(description, graph, nodes)
        variables = {name: _variable(graph, nodes, name) for name in specs}
        for name, node in variables.items():  # Check all before reading any: they may be huge.
            if not (entry := graph.bundle.entry(graph.keys[node])).is_real:
                raise ModelError(f"the weight {name!r} is not in float32 or float64.")
            specs[name].check_shape(name, entry.shape)
        weights = {name: _weight(graph, node, specs[name]) for name, node in variables.items()}
        if unused := _unused_weights(graph, stored, variables.values()):
            raise ModelError(f"no instruction uses its weight {unused[0]!r}.")
        dtypes = {array.dtype.name for name, array in weights.items() if specs[name].trainable}
        dtype = "float32" if dtypes == {"float32"} else "float64"
        instructions = InstructionDict(description.instructions, description.record)
        return Model(instructions, WeightStore(weights), dtype=dtype)
    except DamagedCheckpoint:
        raise
    except ModelError as error:
        raise ModelError(
            f"the checkpoint {prefix} does not fit {yaml_path}: {error} "
            "Use an undamaged checkpoint of the fit that wrote this model.yaml."
        ) from None


def _weight(graph: ObjectGraph, node: int, spec: WeightSpec) -> np.ndarray | StoredArray:
    is_large = math.prod(spec.shape) >= _MANY_NUMBERS
    if is_large and spec.element_axes == (0,) and spec.shape[0] >= _MANY_ELEMENTS:
        return graph.bundle.leave_stored(graph.keys[node])
    return graph.bundle.read(graph.keys[node])


def _instruction_nodes(description: ModelYaml, stored: dict[str, int]) -> dict[str, int | None]:
    if not stored:
        raise ModelError("it holds no GRACE model.")
    if description.keyed_by_position not in {key.isdigit() for key in stored}:
        raise ModelError("one of the two is in the old list form, and the other is not.")
    return {
        item.name: stored.get(str(position) if description.keyed_by_position else item.name)
        for position, item in enumerate(description.instructions)
    }


def _variable(graph: ObjectGraph, nodes: dict[str, int | None], name: str) -> int:
    instruction, path = name.split("/", 1)
    node = graph.find(nodes[instruction], path)
    if node is None or node not in graph.keys:
        raise ModelError(f"the weight {name!r} is missing.")
    return node


def _check_elements(
    description: ModelYaml, graph: ObjectGraph, nodes: dict[str, int | None]
) -> None:
    for item in description.instructions:
        symbols = graph.value(graph.find(nodes[item.name], "element_map_symbols"))
        indices = graph.value(graph.find(nodes[item.name], "element_map_index"))
        declared = getattr(item, "element_map", None)
        if declared and symbols is not None and indices is not None and symbols.dtype == object:
            names = (symbol.decode(errors="replace") for symbol in symbols.flat)
            found = dict(zip(names, indices.ravel().tolist(), strict=False))
            if found != declared:
                raise ModelError(f"its elements are {found}, and not {declared}.")


def _unused_weights(graph: ObjectGraph, stored: dict[str, int], used: Iterable[int]) -> list[str]:
    """The stored weights that no instruction uses. Ignoring them would silently change the result.

    Scalars are not counted, because upstream GRACE stores some settings as scalars.
    """
    variables = graph.variables_below(stored)
    unused = sorted(variables.keys() - set(used))
    entries = {variables[node]: graph.bundle.entry(graph.keys[node]) for node in unused}
    return [path for path, x in entries.items() if x.is_real and x.shape and all(x.shape)]

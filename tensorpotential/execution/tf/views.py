"""Instructions as tf.Modules with tf.Variables, for SavedModels and for scripts that walk them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.instructions.display_names import display_name
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import stored_variables


class InstructionView(tf.Module):  # type: ignore[misc]
    """Has the settings of an instruction, and its variables under their paths in a checkpoint."""

    def __init__(self, model: Model, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__("instruction")
        self.show(model, name, arrays)

    def show(self, model: Model, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Keeps each variable that can take its new value, since a script may be holding it."""
        instruction = model.instructions[name]
        paths = [path for path in arrays if f"{name}/{path}" in model.weights]
        self.__dict__.update(_instruction=instruction, _paths=paths)  # past TensorFlow's tracking
        for path, array in arrays.items():
            *folders, leaf = path.split("/")
            owner = self
            for folder in folders:
                if folder not in vars(owner):
                    setattr(owner, folder, tf.Module())
                owner = vars(owner)[folder]
            old = vars(owner).get(leaf)
            if old is not None and (old.dtype, old.shape) == (
                tf.as_dtype(array.dtype),
                array.shape,
            ):
                old.assign(array)
                continue
            spec = model.lowered.weights.get(f"{name}/{path}")
            shown = display_name(instruction, path).encode("ascii", "replace").decode()
            shown = "".join(c if c.isalnum() or c in "_./" else "_" for c in shown).lstrip("_/")
            setattr(owner, leaf, tf.Variable(array, bool(spec and spec.trainable), name=shown))

    @property
    def name(self) -> str:
        return self.as_instruction().name

    def as_instruction(self) -> Instruction:
        return vars(self)["_instruction"]

    def variables_by_weight(self) -> dict[str, Any]:
        found = {}
        for path in vars(self)["_paths"]:
            value = self
            for edge in path.split("/"):
                value = getattr(value, edge)
            found[f"{self.name}/{path}"] = value
        return found

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in vars(self.as_instruction()):
            raise AttributeError(f"the instruction has no attribute {key!r}")
        return getattr(self.as_instruction(), key)

    def __setattr__(self, key: str, value: Any) -> None:
        is_setting = "_instruction" in vars(self) and key in vars(self.as_instruction())
        if is_setting and not isinstance(value, (tf.Variable, tf.Module)):
            raise AttributeError(f"{key!r} is a setting and cannot be changed. Edit model.yaml.")
        super().__setattr__(key, value)


def views_of(model: Model, reused: Mapping[str, Any] = {}) -> dict[str, InstructionView]:
    views = {}
    for name, arrays in stored_variables(model).items():
        if isinstance(reused.get(name), InstructionView):
            views[name] = reused[name]
            views[name].show(model, name, arrays)
        else:
            views[name] = InstructionView(model, name, arrays)
    return views

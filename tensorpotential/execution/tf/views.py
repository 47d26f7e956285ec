"""Presents instructions as tf.Modules with tf.Variables.

A SavedModel stores its weights in this form, and scripts for upstream GRACE expect it in
`TPModel.instructions`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.instructions.display_names import display_name
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import stored_variables


class InstructionView(tf.Module):  # type: ignore[misc]
    """A tf.Module with an instruction's settings, and with its weights as variables.

    The variables have the same paths as in a checkpoint.
    """

    def __init__(self, model: Model, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__("instruction")
        self.show(model, name, arrays)

    def show(self, model: Model, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Make this a view of the instruction `name`, with these values for its variables.

        A variable of the right shape and dtype is assigned and not replaced, since a script may
        still hold it.
        """
        instruction = model.instructions[name]
        paths = [path for path in arrays if f"{name}/{path}" in model.weights]
        self.__dict__.update(_instruction=instruction, _paths=paths)  # bypasses tf's tracking
        for path, array in arrays.items():
            *folders, leaf = path.split("/")
            owner = self
            for folder in folders:
                if folder not in vars(owner):
                    setattr(owner, folder, tf.Module())
                owner = vars(owner)[folder]
            old = vars(owner).get(leaf)
            layout = tf.as_dtype(array.dtype), array.shape
            if old is not None and (old.dtype, old.shape) == layout:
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
        """Return the instruction that this is a view of."""
        return vars(self)["_instruction"]

    def variables_by_weight(self) -> dict[str, Any]:
        """Return the variables under the names that `Model.weights` uses."""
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
    """Make a view of each of a model's instructions. Views in `reused` are updated and kept."""
    views = {}
    for name, arrays in stored_variables(model).items():
        if isinstance(reused.get(name), InstructionView):
            views[name] = reused[name]
            views[name].show(model, name, arrays)
        else:
            views[name] = InstructionView(model, name, arrays)
    return views

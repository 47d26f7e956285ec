"""The checkpoint of a fit: the model, and all else that is needed to continue the fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from tensorpotential.errors import ModelError
from tensorpotential.model.formats.checkpoint import ObjectGraph, checkpoint_tensors, read_counters
from tensorpotential.model.formats.tensor_bundle import TensorBundle, damaged, write_bundle
from tensorpotential.model.model import Model

VERSION = 1
Slots = Mapping[str, Mapping[str, np.ndarray]]  # an optimizer's arrays, by slot and weight name
Counter = Annotated[int, pydantic.Field(ge=0, lt=1 << 31)]  # TensorFlow's int32
Measure = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]

# Our name for each optimizer slot, and its name in upstream GRACE's checkpoints. In a fit with a
# moving average, the model there holds the average, and the slot that is named after the average
# holds the weights that are being optimised.
_UPSTREAM_SLOTS = {
    "weights": "_model_variables_moving_average",
    "first_moment": "_momentums",
    "second_moment": "_velocities",
    "largest_moment": "_velocity_hats",
}


class Progress(pydantic.BaseModel):
    """How far a fit has come."""

    model_config = pydantic.ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    epoch: Counter = 0  # the number of complete epochs
    first_epoch: Counter = 0  # the epoch from which a fit with SciPy counts its length
    step: Counter = 0
    steps_in_epoch: Counter = 0
    epoch_sums: list[float] = []  # the sums of the errors in the steps of this epoch
    iterations: Counter = 0  # the optimizer's count, which can be reset on its own
    learning_rate: Measure | None = None
    rate_factor: Measure = 1.0  # the factor that the switch of the loss put on a fixed schedule
    plateau_loss: float | None = None
    plateau_epochs: int = 0  # epochs without improvement; negative during a cooldown
    stalled: bool = False  # the rate is at its minimum, which ends the fit or switches the loss
    switched: bool | None = None  # whether the loss has switched; upstream GRACE does not store it
    seconds: Measure = 0.0  # how much of the time budget is spent
    time_share: Measure = 0.0  # the fraction of the schedule that has passed, by the clock
    droplet: list[tuple[float, float, float]] = []  # positions of the probe that seeks holes
    began_with_reset: bool = False
    finished: bool = False


@dataclass(frozen=True)
class FitState:
    """The whole state of a fit: its model, its progress and the arrays of its optimizer."""

    model: Model  # with the averaged weights, if there are any
    progress: Progress = field(default_factory=Progress)
    slots: Slots = field(default_factory=dict)


def write_fit_state(state: FitState, prefix: Path) -> None:
    """Write a checkpoint that holds the state of a fit, and also loads as a plain model."""
    progress = state.progress
    beside = {
        "intra_epoch_save": np.array(progress.steps_in_epoch > 0),
        "fit/version": np.array(VERSION, np.int32),
        "fit/progress": np.array(progress.model_dump_json().encode(), object),
    }
    for slot, arrays in state.slots.items():
        beside |= {f"fit/optimizer/{slot}/{name}": x for name, x in arrays.items()}
    counters = {"epoch": progress.epoch, "step": progress.step}
    write_bundle(prefix, checkpoint_tensors(state.model, counters=counters, beside=beside))


def read_fit_state(model: Model, prefix: Path) -> FitState:
    """Read the state of a fit, by us or by upstream GRACE, from its checkpoint.

    `model` must be the model that was restored from the same checkpoint.
    """
    graph = ObjectGraph(TensorBundle(prefix))
    try:
        state = _state(model, graph, prefix)
        arrays = (x for slot in state.slots.values() for x in slot.values())
        if all(x.dtype.kind == "f" for x in arrays):
            return state
    except ModelError:
        raise
    except (ValueError, TypeError, OverflowError):
        pass
    raise damaged(graph.bundle.index_path, "the state of its fit is unreadable")


def _state(model: Model, graph: ObjectGraph, prefix: Path) -> FitState:
    version = graph.value(graph.find(0, "fit/version"))
    if version is None:
        return _upstream_state(model, graph, Progress.model_validate(read_counters(prefix)))
    if version.tolist() != VERSION:
        raise ModelError(
            f"{prefix} holds a fit of version {version}, and this release knows version {VERSION}. "
            "Upgrade tensorpotential."
        )
    text = np.asarray(graph.value(graph.find(0, "fit/progress"))).item()
    progress = Progress.model_validate_json(text)
    slots = {}
    for slot, node in graph.children(graph.find(0, "fit/optimizer")).items():
        paths = graph.variables_below(graph.children(node))
        slots[slot] = {path: graph.bundle.read(graph.keys[k]) for k, path in paths.items()}
    return FitState(model, progress, slots)


def _upstream_state(model: Model, graph: ObjectGraph, progress: Progress) -> FitState:
    """The state of a fit by upstream GRACE, with that of its Keras optimizer if there is one."""
    iterations = graph.value(graph.find(0, "optimizer/_iterations"))
    rate = graph.value(graph.find(0, "optimizer/_learning_rate"))
    if iterations is None or rate is None or not iterations.item():
        return FitState(model, progress)
    progress = Progress(
        epoch=progress.epoch,
        step=progress.step,
        iterations=iterations.item(),
        learning_rate=rate.item(),
    )
    name_of = {graph.find(0, f"model/instructions/{name}"): name for name in model.weights}
    trained = graph.children(graph.find(0, "model/_variables_to_train"))
    slots = dict(_UPSTREAM_SLOTS)
    if graph.find(0, "intra_epoch_save") is None:  # Before 0.6, the model holds these weights.
        del slots["weights"]
    found: dict[str, dict[str, np.ndarray]] = {}
    for slot, path in slots.items():
        for position, node in trained.items():
            array = graph.value(graph.find(0, f"optimizer/{path}/{position}"))
            if array is not None and node in name_of:
                found.setdefault(slot, {})[name_of[node]] = array
    return FitState(model, progress, found)

"""The models behind a calculator, with their grader and the dispersion correction.

`TPCalculator` speaks ASE's protocol and remembers the last results. All computing is done here.
"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from tensorpotential.calculator import grading, properties
from tensorpotential.calculator.dispersion import Dispersion
from tensorpotential.calculator.grading import NoGradesError
from tensorpotential.calculator.heat_flux import HeatFlux, heat_flux
from tensorpotential.calculator.options import EXECUTOR_OPTIONS
from tensorpotential.calculator.properties import RAW_OUTPUTS
from tensorpotential.calculator.results import Results, Values
from tensorpotential.calculator.short_bonds import ShortBonds
from tensorpotential.errors import MinimumDistanceError, OptionError, suggest
from tensorpotential.execution.choice import FRAMEWORKS, has_gpu
from tensorpotential.execution.cuda.cards import card_index
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.loading import (
    ModelHolder,
    load_model,
    open_source,
    reading,
    with_architecture,
)
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.predictor import NATIVE_BACKENDS, Predictor, Source
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.files import files_beside, read_grade_file
from tensorpotential.grades.graders import Grader, ModelGrader, own_grader
from tensorpotential.model import Model, descriptors
from tensorpotential.model.locate import AnyPath, Location, locate

AnyModel = AnyPath | Model | ModelHolder


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One or more models whose results are averaged. Usually there is just one.

    An ensemble never changes: the `with_…` methods return a new one. So a refused option leaves
    the calculator as it was, and forces that are computed late come from the same weights as
    their energy.
    """

    predictors: Sequence[Predictor]  # one for each model
    holders: dict[int, ModelHolder]  # by position, the models whose weights can still change
    options: dict[str, Any]  # the calculator's keywords; options.py lists them
    short_bonds: ShortBonds
    location: Location | None  # of a single model on disk, where data for grades may be found
    dispersion: Dispersion | None = None
    grader: Grader | None = None

    @classmethod
    def load(
        cls, models: Sequence[AnyModel], checkpoint: AnyPath | None, options: dict[str, Any]
    ) -> "Ensemble":
        """Open the models and prepare them to run with these options."""
        holders = {k: x for k, x in enumerate(models) if isinstance(x, ModelHolder)}
        predictors = _make_predictors(
            [open_source(x, checkpoint) for x in models], holders, options
        )
        location = None
        if len(models) == 1 and isinstance(models[0], (str, os.PathLike)):
            location = locate(models[0], checkpoint).absolute()
        return cls(predictors, holders, options, ShortBonds(predictors), location)._configured()

    def with_options(self, changes: dict[str, Any]) -> "Ensemble":
        """Change some options. The models are compiled again only if that is necessary."""
        options, predictors, grader = self.options | changes, self.predictors, self.grader
        if not changes.keys().isdisjoint(EXECUTOR_OPTIONS):
            predictors = _make_predictors([x.model for x in predictors], self.holders, options)
            grader = grader.with_options_of(predictors[0]) if grader else None
        return replace(self, options=options, predictors=predictors, grader=grader)._configured()

    def with_current_weights(self) -> "Ensemble":
        """Follow each TPModel that has loaded new weights. Return this ensemble if none has.

        The grader is dropped, because its data were built for the old weights.
        """
        ensemble = self
        for k, holder in self.holders.items():
            if (model := holder.snapshot()) is not self.predictors[k].model:
                new = list(ensemble.predictors)
                new[k] = new[k].with_model(model)
                ensemble = replace(self, predictors=new, short_bonds=ShortBonds(new), grader=None)
        return ensemble

    def _configured(self) -> "Ensemble":
        """Put into effect the options that need no compilation, or refuse them."""
        functional, cutoff = self.options["dispersion"], self.options["cutoff"]
        ensemble = replace(self, dispersion=Dispersion(functional) if functional else None)
        ensemble._prepare_extras()
        if cutoff is not None and abs(cutoff - self.cutoff) > 1e-6:
            message = f"cutoff={cutoff} is ignored: the model's own is {self.cutoff:g} Å."
            warnings.warn(message, stacklevel=4)
        return ensemble

    def _prepare_extras(self) -> tuple[list[str], list[str]]:
        """Check `extra_properties`, and return the raw outputs and the descriptors among them."""
        names = self.options["extra_properties"] or ()
        if self.dispersion:
            self.dispersion.check_extras(names)
        raw, descriptor_names = [], []
        for name in names:
            if name in RAW_OUTPUTS:
                raw.append(name)
            elif name in descriptors.NAMES:
                descriptor_names.append(name)
                for predictor in self.predictors:
                    predictor.add_descriptor(name)
            else:
                hint = suggest(name, [*RAW_OUTPUTS, *descriptors.NAMES])
                raise OptionError(f"there is no extra property {name!r}. {hint}")
        return raw, descriptor_names

    @property
    def cutoff(self) -> float:
        """The largest cutoff of any of the models, in Å."""
        return max(float(predictor.cutoffs.max()) for predictor in self.predictors)

    # ---- results

    def evaluate(
        self, structure: Structure, with_gradient: bool, per_atom: bool, uq_mode: str | None
    ) -> tuple[Results, float]:
        """Return the results for a structure, and the length of its shortest bond.

        Grades are computed only when they are read. Without `with_gradient`, so are the forces
        and the stress. `per_atom` says that the energy of each atom is wanted even with
        dispersion, where it is expensive.
        """
        predictors, dispersion = self.predictors, self.dispersion
        volume = properties.cell_volume(structure.cell)
        raw, descriptor_names = self._prepare_extras()
        full = max([Detail.GRADIENT, *(RAW_OUTPUTS[name] for name in raw)])

        def run(detail: Detail) -> tuple[Values, float]:
            predictions = [predictor.predict(structure, detail) for predictor in predictors]
            values = properties.mean(
                [properties.of_prediction(x, volume, raw) for x in predictions]
            )
            if dispersion:
                dispersion.add(values, structure, per_atom)
            return values, min(x.shortest_distance for x in predictions)

        gradient_keys = {"forces", "stress"} if volume else {"forces"}
        if len(predictors) > 1:
            gradient_keys |= {f"{name}_std" for name in gradient_keys}
        if volume and not dispersion:
            gradient_keys.add("stresses")
        gradient_keys.update(name for name in raw if RAW_OUTPUTS[name] > Detail.ENERGY)

        # The other backends always compute the gradient, so deferring it would save nothing.
        with_gradient |= any(x.backend not in (*NATIVE_BACKENDS, "numpy") for x in predictors)
        values, shortest = run(full if with_gradient else Detail.ENERGY)
        for name in descriptor_names:
            values |= properties.mean([{name: x.descriptor(structure, name)} for x in predictors])
        results = Results(values, gradient_keys)
        if not with_gradient:
            results.defer(gradient_keys, lambda: run(full)[0])
        if uq_mode and self.grader:
            grading.defer_grades(results, self.grader, structure, uq_mode)
        return results, shortest

    def check_distances(self, structure: Structure, shortest: float) -> None:
        """Raise if two atoms are closer than `min_dist`, and warn of unusually short bonds.

        `shortest` is the length of the structure's shortest bond.
        """
        if min_dist := self.options["min_dist"]:
            closest = shortest
            if min_dist > self.predictors[0].cutoffs.min():  # the bonds do not reach that far
                one_element = np.zeros(len(structure.numbers), int)
                bonds = BondFinder(["H"], np.full((1, 1), min_dist, float))(structure, one_element)
                closest = np.linalg.norm(bonds.vectors, axis=1).min(initial=shortest)
            if closest < min_dist:
                raise MinimumDistanceError(
                    f"two atoms are {closest:.4g} Å apart, below min_dist = {min_dist} Å."
                )
        self.short_bonds.check(structure, shortest)

    def raw_outputs(self, structure: Structure) -> list[dict[str, np.ndarray]]:
        """Compute the outputs of each model, under the names that a SavedModel gives them."""
        return [properties.raw_outputs(x.predict(structure, Detail.BONDS)) for x in self.predictors]

    def hessian(self, structure: Structure, indices: Sequence[int] | None) -> np.ndarray:
        """Compute the mean Hessian: all of it, or only the rows of the atoms in `indices`."""
        if self.dispersion:
            raise OptionError(
                "dftd3 has no second derivatives, so the Hessian would lack the dispersion. "
                "Leave out dispersion=, or use finite differences of the forces."
            )
        count = len(structure.numbers)
        try:
            atoms = np.arange(count)[slice(None) if indices is None else list(indices)].tolist()
        except (IndexError, TypeError):
            raise OptionError(f"indices must be a list of indices of the {count} atoms.") from None
        total = self.predictors[0].hessian_rows(structure, atoms)
        for predictor in self.predictors[1:]:
            total += predictor.hessian_rows(structure, atoms)
        total /= len(self.predictors)
        return total.reshape(3 * len(atoms), 3 * count)

    def heat_flux(self, atoms: Atoms) -> HeatFlux:
        """Compute the mean heat flux of these atoms at their velocities."""
        if self.dispersion:
            raise OptionError(
                "dftd3 does not say how each atom's energy depends on the positions, so the "
                "heat flux would lack the dispersion. Leave out dispersion=."
            )
        terms = [predictor.flux_terms(Structure.of(atoms)) for predictor in self.predictors]
        energies, virials = (np.mean(x, axis=0) for x in zip(*terms, strict=True))
        return heat_flux(atoms, energies, virials)

    # ---- extrapolation grades

    def with_own_grader(self) -> "Ensemble":
        """Look for data for grades in or beside the model's files, unless there is a grader."""
        if self.grader or not self.location:
            return self
        return replace(self, grader=own_grader(self.location, self.predictors[0]))

    def with_grade_file(
        self, path: Path, model_yaml: AnyPath | None, checkpoint: AnyPath | None
    ) -> "Ensemble":
        """Grade with this active set or cluster model.

        `model_yaml` and `checkpoint` supply the instructions if the model is an export without any.
        """
        self._require_one_model()
        predictor = self.predictors[0]
        model = load_model(model_yaml, checkpoint) if model_yaml else predictor.model
        with reading(path):
            file = read_grade_file(path)
        return replace(self, grader=ModelGrader.matching(predictor, with_architecture(model), file))

    @property
    def uq_modes(self) -> list[str]:
        """The modes that the grader supports. The list is empty if there is no grader."""
        if not self.grader:
            return []
        return list(grading.MODES) if self.grader.has_gradient else ["gamma_only"]

    def require_uq_mode(self, mode: str) -> None:
        """Raise an error that explains why, if grades cannot be computed in this mode."""
        if mode not in grading.MODES:
            raise OptionError(f"there is no mode {mode!r}. {suggest(mode, grading.MODES)}")
        self._require_one_model()
        if not self.grader and self.location and (beside := files_beside(self.location)):
            raise NoGradesError(
                f"{beside[0]} is not known to belong to these weights. If it does, pass it to "
                "load_uq_artifacts. Otherwise run `grace_uq build --restart`."
            )
        if not self.grader:
            raise NoGradesError(
                "this model has no data for grades. Make them with `grace_uq build` and pass them "
                "to load_uq_artifacts, or pass the active set of an FS model to set_active_set."
            )
        if mode not in self.uq_modes:
            raise NoGradesError("a runtime file has no gradient of gamma. Use its model instead.")

    def _require_one_model(self) -> None:
        if len(self.predictors) > 1:
            raise NoGradesError("an ensemble has no grades. Use its forces_std, or one member.")


def _make_predictors(
    sources: Sequence[Source], holders: dict[int, ModelHolder], options: dict[str, Any]
) -> list[Predictor]:
    """Make a predictor for each model, and warn if they do not run on the requested device."""
    if options["kernels"] is not None and len(sources) > 1:
        raise OptionError("a kernel file belongs to one model. Leave out kernels= for an ensemble.")
    settings = {x: options[x] for x in EXECUTOR_OPTIONS}
    predictors = [
        Predictor(
            x, descriptor_sources=getattr(holders.get(k), "descriptor_sources", None), **settings
        )
        for k, x in enumerate(sources)
    ]
    device, backend = str(options["device"]).lower(), predictors[0].backend
    if device not in ("none", "auto") and backend != "cuda":
        on_gpu = backend in FRAMEWORKS and has_gpu(backend)
        if on_gpu == (device == "cpu") or (on_gpu and card_index(device) != 0):
            where = "framework's first GPU" if on_gpu else "CPU"
            message = f"device={options['device']!r} is ignored: this runs on the {where}."
            warnings.warn(message, stacklevel=4)
    return predictors

"""The ASE calculator."""

import itertools
import time
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.calculator.changes import changes
from tensorpotential.calculator.dispersion import Dispersion
from tensorpotential.calculator.grading import Grading
from tensorpotential.calculator.heat_flux import HeatFlux, heat_flux
from tensorpotential.calculator.options import DEFAULTS, OF_ASE, OF_EXECUTOR, checked_options
from tensorpotential.calculator.properties import (
    ENERGIES,
    RAW_OUTPUTS,
    OutputArray,
    cell_volume,
    evaluate,
    hessian,
    raw_outputs,
)
from tensorpotential.calculator.results import Results
from tensorpotential.calculator.short_bonds import ShortBonds
from tensorpotential.errors import MinimumDistanceError, OptionError, suggest
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.choice import FRAMEWORKS, has_gpu
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.loading import ModelHolder, open_source
from tensorpotential.execution.predictor import Predictor, Source
from tensorpotential.execution.structure import Structure
from tensorpotential.model import Model, descriptors
from tensorpotential.model.formats.runtime_file import RuntimeFile
from tensorpotential.model.locate import AnyPath

_PATIENCE = 2  # structures whose forces nobody reads, before the backward pass is left out

AnyModel = AnyPath | Model | ModelHolder


class _LastResult:
    """The entry of `results` with this attribute's name. Unlike a property, it can be assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, calculator: Calculator | None, owner: type) -> Any:
        return self if calculator is None else calculator.results.get(self._name)


class _Option:
    """An attribute that stands for the keyword of the same name. Assigning to it calls `set`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, calculator: "TPCalculator | None", owner: type) -> Any:
        return self if calculator is None else calculator._options[self._name]

    def __set__(self, calculator: "TPCalculator", value: Any) -> None:
        if "_options" in vars(calculator):  # a subclass may assign it before it calls __init__
            calculator.set(**{self._name: value})


class TPCalculator(Grading, Calculator):
    """Energies, forces and stresses of a GRACE model. docs/ase.md describes every argument.

    model       a folder with model.yaml and a checkpoint, a fit's seed/1 folder, a model.yaml,
                a SavedModel, an FS, runtime or ONNX file, a foundation model's name, a `Model`
                or a `TPModel`; or a list of these, for their mean and spread
    checkpoint  the checkpoint to use, in place of the one that is found beside model.yaml
    backend     "native", "tensorflow", "jax", "torch" or "numpy"; "auto" is native unless one of
                the frameworks has a GPU
    precision   "float32" or "float64"; by default that of the weights
    exact       evaluate the radial functions directly, not from spline tables
    threads     by default all that the machine, a container, Slurm and OMP_NUM_THREADS allow
    min_dist    raise a RuntimeError if two atoms are closer than this
    dispersion  add D3(BJ): True for PBE, or the name of another functional
    enable_uq_if_available  put `gamma` into `results`, if the model has the data for it
    """

    implemented_properties = [  # noqa: RUF012 (ASE's convention)
        *("energy", "forces", "stress", "free_energy"),
        *("energies", "stresses"),
    ]
    energy, forces, stress = _LastResult(), _LastResult(), _LastResult()
    min_dist, extra_properties = _Option(), _Option()
    default_parameters = DEFAULTS

    def __init__(
        self,
        model: AnyModel | Sequence[AnyModel],
        *,
        checkpoint: AnyPath | None = None,
        backend: str = "auto",
        precision: str | None = None,
        exact: bool = False,
        threads: int | None = None,
        min_dist: float | None = None,
        extra_properties: Sequence[str] | None = None,
        dispersion: bool | str | None = False,
        enable_uq_if_available: bool | None = True,
        cutoff: float | None = None,
        **kwargs: Any,
    ) -> None:
        members = list(model) if isinstance(model, (list, tuple)) else [model]
        if not members or (len(members) > 1 and checkpoint is not None):
            raise OptionError("give one model or a list of them, and checkpoint= only with one.")
        of_ase = {key: kwargs.pop(key) for key in OF_ASE if key in kwargs}
        options = DEFAULTS | checked_options(
            dict(
                backend=backend,
                precision=precision,
                exact=exact,
                threads=threads,
                min_dist=min_dist,
                extra_properties=extra_properties,
                dispersion=dispersion,
                enable_uq_if_available=enable_uq_if_available,
                cutoff=cutoff,
                **kwargs,
            )
        )
        self._holders = [m if isinstance(m, ModelHolder) else None for m in members]
        self._configure([open_source(member, checkpoint) for member in members], options)
        first = self._predictors[0]
        self.models = [h or p.model for h, p in zip(self._holders, self._predictors, strict=True)]
        self.element_map = {symbol: k for k, symbol in enumerate(first.elements)}
        self.cutoff = max(float(predictor.cutoffs.max()) for predictor in self._predictors)
        self.cutoff_dict: dict[tuple[str, str], float] | None = None
        if first.has_pair_cutoffs:
            pairs = itertools.product(first.elements, first.elements)
            self.cutoff_dict = dict(zip(pairs, first.cutoffs.ravel().tolist(), strict=True))
        self._lock = ForkSafeLock()
        self._unread_gradients = 0
        self._structure: Structure | None = None
        self._short_bonds = ShortBonds(self._predictors)
        self.current_min_dist: float | None = None
        self.eval_time = 0.0
        super().__init__(**of_ase)
        self.parameters.update(options)
        self._start_grading(members, checkpoint, bool(enable_uq_if_available))

    def set(self, **kwargs: Any) -> dict[str, Any]:
        """Changes keywords of the calculator, and returns those that have a new value.

        The results so far are forgotten. If a keyword is refused, nothing changes.
        """
        with self._lock:
            changed = {k: x for k, x in checked_options(kwargs).items() if x != self._options[k]}
            if changed:
                self._follow_holders()
                recompiles = not changed.keys().isdisjoint(OF_EXECUTOR)
                sources = [predictor.model for predictor in self._predictors]
                self._configure(sources if recompiles else None, self._options | changed)
                self.parameters.update(changed)
                self.results = {}
                if recompiles:
                    self._renew_grader()
            if "enable_uq_if_available" in kwargs:
                wanted = kwargs["enable_uq_if_available"] and self.available_uq_modes
                self._switch((self._uq_mode or "gamma_only") if wanted else None)
            return changed

    def _configure(self, sources: Sequence[Source] | None, options: dict[str, Any]) -> None:
        """Puts the options into effect, all or none. Without `sources`, nothing is compiled."""
        predictors: list[Predictor] = self._predictors if sources is None else []
        for source, holder in zip(sources or (), self._holders, strict=False):
            predictors.append(
                Predictor(
                    source,
                    _backend_on(options["device"], options["backend"], source),
                    *(options["precision"], options["exact"], options["threads"]),
                    getattr(holder, "descriptor_sources", None),
                )
            )
        dispersion = Dispersion(options["dispersion"]) if options["dispersion"] else None
        _provide_extras(options["extra_properties"], predictors, dispersion)
        if sources:
            _warn_of_unmet_device(options["device"], predictors[0].backend)
        own_cutoff = max(float(predictor.cutoffs.max()) for predictor in predictors)
        if options["cutoff"] is not None and abs(options["cutoff"] - own_cutoff) > 1e-6:
            message = f"cutoff={options['cutoff']} is ignored: the model's own is {own_cutoff:g} Å."
            warnings.warn(message, stacklevel=3)
        self._predictors, self._dispersion, self._options = predictors, dispersion, options

    def export_properties(self) -> Properties:
        """The results for `atoms.get_properties`, which takes only the names that ASE knows."""
        return Properties({key: self.results[key] for key in all_outputs if key in self.results})

    @property
    def outputs(self) -> list[dict[str, OutputArray]]:
        """Each model's raw outputs for the last structure. They are computed when asked for."""
        if (structure := self._structure) is None:
            return []
        raw = (raw_outputs(p.predict(structure, Detail.BONDS)) for p in self._predictors)
        return [{name: x.view(OutputArray) for name, x in outputs.items()} for outputs in raw]

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        return changes(self.atoms, atoms, tol, self.ignored_changes)

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        with self._lock:
            subject = self.atoms if atoms is None else atoms
            if name in ("stress", "stresses") and allow_calculation and subject is not None:
                if not cell_volume(subject.cell.array):
                    raise PropertyNotImplementedError(
                        "a structure without a cell has no stress. Give it three cell vectors."
                    )
            if name == "stresses" and self._dispersion:
                raise PropertyNotImplementedError("dispersion has no stress for each atom.")
            self._note_reading()
            self._follow_holders()
            return super().get_property(name, atoms, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = ("energy", "forces", "stress"),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        """Whoever asks for an energy gets the forces too, unless those have been going unread."""
        with self._lock:
            started = time.perf_counter()
            self._note_reading()
            self._follow_holders()
            self.results, self._structure = {}, None
            super().calculate(atoms, properties, system_changes)
            if self.atoms is None:
                raise OptionError("there is no structure to calculate. Pass an Atoms object.")
            own = self.atoms
            structure = Structure.of(own)

            if properties is None or not ENERGIES.issuperset(properties):
                self._unread_gradients = 0
            gradient = self._unread_gradients < _PATIENCE
            per_atom = "energies" in (properties or ())
            correct = partial(self._dispersion.add, per_atom=per_atom) if self._dispersion else None
            extras = _provide_extras(self.extra_properties, self._predictors, self._dispersion)
            results, shortest = evaluate(self._predictors, structure, extras, gradient, correct)
            self._unread_gradients += 1
            self.current_min_dist = shortest
            self._check_distances(structure, shortest)
            self._offer_grades(results, structure)
            # A signal handler may have used the calculator for other atoms in the meantime.
            self.atoms, self.results, self._structure = own, results, structure
            self.eval_time = time.perf_counter() - started

    def get_hessian(
        self, atoms: Atoms | None = None, indices: Sequence[int] | None = None
    ) -> np.ndarray:
        """d²E / dx dx in eV/Å², as [3N, 3N]; or only the rows of the atoms with these `indices`."""
        with self._lock:
            self._follow_holders()
            if (own := self.atoms if atoms is None else atoms) is None:
                raise OptionError("there is no structure to calculate. Pass an Atoms object.")
            if self._dispersion:
                raise OptionError(
                    "dftd3 has no second derivatives, so the Hessian would lack the dispersion. "
                    "Leave out dispersion=, or use finite differences of the forces."
                )
            structure = Structure.of(own)
            return hessian(self._predictors, structure, indices)

    def get_heat_flux(self, atoms: Atoms) -> HeatFlux:
        """The heat flux at the atoms' velocities: `total`, and its parts `convective` and `virial`.

        Each is a vector in eV Å per ASE unit of time, and is not divided by the volume.
        """
        with self._lock:
            self._follow_holders()
            if self._dispersion:
                raise OptionError(
                    "dftd3 does not say how each atom's energy depends on the positions, so the "
                    "heat flux would lack the dispersion. Leave out dispersion=."
                )
            return heat_flux(self._predictors, atoms)

    def _follow_holders(self) -> None:
        """A TPModel may have loaded another checkpoint since the last call."""
        for k, holder in enumerate(self._holders):
            if holder and (model := holder.snapshot()) is not self._predictors[k].model:
                self._predictors = list(self._predictors)  # earlier results may still use them
                self._predictors[k] = self._predictors[k].with_model(model)
                self.results, self._short_bonds = {}, ShortBonds(self._predictors)
                self._forget_grades()

    def _note_reading(self) -> None:
        if isinstance(self.results, Results) and self.results.gradient_was_read:
            self._unread_gradients = 0

    def _check_distances(self, structure: Structure, shortest: float) -> None:
        self._check_min_dist(structure, shortest)
        self._short_bonds.check(structure, shortest)

    def _check_min_dist(self, structure: Structure, shortest: float) -> None:
        if not self.min_dist:
            return
        if self.min_dist > self._predictors[0].cutoffs.min():  # the bonds do not reach that far
            one_kind = np.zeros(len(structure.numbers), int)
            vectors = find_bonds(structure, one_kind, np.array([[self.min_dist]])).vectors
            shortest = np.linalg.norm(vectors, axis=1).min(initial=shortest)
        if shortest < self.min_dist:
            raise MinimumDistanceError(
                f"two atoms are {shortest:.4g} Å apart, below min_dist = {self.min_dist} Å."
            )


def _backend_on(device: Any, backend: str, source: Source) -> str:
    has_choice = backend == "auto" and isinstance(source, (Model, RuntimeFile))
    return "native" if has_choice and str(device).lower() == "cpu" else backend


def _warn_of_unmet_device(device: str | None, backend: str) -> None:
    if str(device).lower() not in ("none", "auto"):
        on_gpu = backend in FRAMEWORKS and has_gpu(backend)
        if on_gpu == (str(device).lower() == "cpu"):
            message = (
                f"device={device!r} is ignored: this runs on the {'GPU' if on_gpu else 'CPU'}."
            )
            warnings.warn(message, stacklevel=4)


def _provide_extras(
    names: Sequence[str] | None, predictors: Sequence[Predictor], dispersion: Dispersion | None
) -> list[str]:
    """Makes the predictors compute the `extra_properties`, or says why they cannot."""
    names = list(names or ())
    if dispersion:
        dispersion.check_extras(names)
    for name in names:
        if name in descriptors.NAMES:
            for predictor in predictors:
                predictor.provide(name)
        elif name not in RAW_OUTPUTS:
            hint = suggest(name, [*RAW_OUTPUTS, *descriptors.NAMES])
            raise OptionError(f"there is no extra property {name!r}. {hint}")
    return names

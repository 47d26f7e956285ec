"""The ASE calculator. It keeps ASE's state, and leaves the computing to an `Ensemble`."""

import itertools
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.calculator.ensemble import AnyModel, Ensemble
from tensorpotential.calculator.heat_flux import HeatFlux
from tensorpotential.calculator.options import ASE_KEYWORDS, DEFAULTS, checked_options
from tensorpotential.calculator.properties import ENERGIES, OutputArray, cell_volume
from tensorpotential.calculator.results import Results
from tensorpotential.errors import OptionError
from tensorpotential.execution.structure import Structure
from tensorpotential.model.locate import AnyPath

# After this many structures in a row whose forces nobody has read, they are computed on demand.
_MAX_UNREAD_GRADIENTS = 2


class _LastResult:
    """An attribute that reads the entry of the same name in `results`.

    Unlike a property, it lets a subclass assign its own value.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, calculator: Calculator | None, owner: type) -> Any:
        return self if calculator is None else calculator.results.get(self._name)


class _Option:
    """An attribute that stands for the keyword of the same name. Assigning to it calls `set`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, calculator: "TPCalculator | None", owner: type) -> Any:
        return self if calculator is None else calculator._ensemble.options[self._name]

    def __set__(self, calculator: "TPCalculator", value: Any) -> None:
        if "_ensemble" in vars(calculator):  # a subclass may assign it before it calls __init__
            calculator.set(**{self._name: value})


class TPCalculator(Calculator):
    """An ASE calculator that gives the energy, forces and stress of a GRACE model.

    Args:
        model: A folder with model.yaml and a checkpoint (such as a fit's seed/1), a model.yaml,
            a SavedModel, an FS file, a runtime file, an ONNX file, the name of a foundation
            model, a `Model` or a `TPModel`. A list of these gives their mean and their spread.
        checkpoint: The checkpoint to use instead of the one beside model.yaml.
        backend: "native" (the CPU), "cuda", "tensorflow", "jax", "torch" or "numpy". The default,
            "auto", uses a GPU if there is one and the structure is large enough to gain from it.
        device: A card such as "cuda:1", or "cpu" to keep "auto" from using a GPU.
        kernels: A file of CUDA kernels that was made ahead of time from the same runtime file.
        precision: "float32" or "float64". By default, the precision of the weights.
        exact: Evaluate the radial functions directly, and not from spline tables.
        threads: By default, as many as the machine, a container, Slurm and OMP_NUM_THREADS allow.
        min_dist: Raise a RuntimeError if two atoms are closer than this, in Å.
        extra_properties: Further entries for `results`, such as "atomic_energy" or "1L_basis".
        dispersion: Add the D3(BJ) correction: True for PBE, or the name of another functional.
        enable_uq_if_available: Put the extrapolation grade `gamma` into `results`, if the model
            has the data for it.
        cutoff: Has no effect. A value that differs from the model's own gives a warning.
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
        device: str | int | None = None,
        kernels: AnyPath | None = None,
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
        members: list[Any] = list(model) if isinstance(model, (list, tuple)) else [model]
        if not members or (len(members) > 1 and checkpoint is not None):
            raise OptionError("give one model or a list of them, and checkpoint= only with one.")
        for_ase = {key: kwargs.pop(key) for key in ASE_KEYWORDS if key in kwargs}
        options = DEFAULTS | checked_options(
            dict(
                backend=backend,
                device=device,
                kernels=kernels,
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
        self._lock = ForkSafeLock()
        self._ensemble = ensemble = Ensemble.load(members, checkpoint, options)
        self.models = [ensemble.holders.get(k, x.model) for k, x in enumerate(ensemble.predictors)]
        first = ensemble.predictors[0]
        self.element_map = {symbol: k for k, symbol in enumerate(first.elements)}
        self.cutoff = ensemble.cutoff
        self.cutoff_dict: dict[tuple[str, str], float] | None = None
        if first.has_pair_cutoffs:
            pairs = itertools.product(first.elements, first.elements)
            self.cutoff_dict = dict(zip(pairs, first.cutoffs.ravel().tolist(), strict=True))
        self.current_min_dist: float | None = None
        self.eval_time = 0.0
        self._structure: Structure | None = None  # the one that `results` belong to
        self._unread_gradients = 0
        self._uq_mode: str | None = None
        super().__init__(**for_ase)
        self.parameters.update(options)
        if enable_uq_if_available and self.available_uq_modes:
            self._set_uq_mode("gamma_only")

    @property
    def ensemble(self) -> Ensemble:
        """The models with their current weights, and their grader. It is not public API."""
        with self._lock:
            self._follow_new_weights()
            return self._ensemble

    def _follow_new_weights(self) -> None:
        """Forget the results and the grades if a TPModel has loaded another checkpoint."""
        old = self._ensemble
        if (new := old.with_current_weights()) is not old:
            self._ensemble, self.results = new, {}
            if old.grader:
                self._set_uq_mode(None)
                warnings.warn("The model has new weights, so its grades are now off.", stacklevel=2)

    def set(self, **kwargs: Any) -> dict[str, Any]:
        """Change keywords of the calculator, and return those that have a new value.

        The results so far are forgotten. If any keyword is refused, nothing changes.
        """
        with self._lock:
            current = self._ensemble.options
            changed = {key: x for key, x in checked_options(kwargs).items() if x != current[key]}
            if changed:
                self._ensemble, self.results = self.ensemble.with_options(changed), {}
                self.parameters.update(changed)
            if "enable_uq_if_available" in kwargs:
                wanted = kwargs["enable_uq_if_available"] and self.available_uq_modes
                self._set_uq_mode((self._uq_mode or "gamma_only") if wanted else None)
            return changed

    # ---- ASE's protocol

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """List what has changed since the last calculation, as ASE does, but ten times as fast.

        ASE calls this for every property. For a small cell, its own version would take as long
        as evaluating a cheap model.
        """
        if self.atoms is None:
            return list(all_changes)
        names = (name for name in all_changes if name not in self.ignored_changes)
        return [x for x in names if _differ(_array(self.atoms, x), _array(atoms, x), tol)]

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        """Return one result, such as "forces" or "gamma". It is calculated if necessary."""
        with self._lock:
            subject = self.atoms if atoms is None else atoms
            if name in ("stress", "stresses") and allow_calculation and subject is not None:
                if not cell_volume(subject.cell.array):
                    raise PropertyNotImplementedError(
                        "a structure without a cell has no stress. Give it three cell vectors."
                    )
            if name == "stresses" and self._ensemble.dispersion:
                raise PropertyNotImplementedError("dispersion has no stress for each atom.")
            self._note_if_gradient_was_read()
            self._follow_new_weights()
            return super().get_property(name, atoms, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = ("energy", "forces", "stress"),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        """Evaluate the models on `atoms`, and fill `results`.

        A request for the energy computes the forces too, as MD and relaxation need. But if the
        forces of the last structures were never read, they are computed only when they are.
        """
        with self._lock:
            started = time.perf_counter()
            self._note_if_gradient_was_read()
            self._follow_new_weights()
            self.results, self._structure = {}, None
            super().calculate(atoms, properties, system_changes)
            own, ensemble = self.atoms, self._ensemble
            structure = _structure_of(own)

            if properties is None or not ENERGIES.issuperset(properties):
                self._unread_gradients = 0
            with_gradient = self._unread_gradients < _MAX_UNREAD_GRADIENTS
            per_atom = "energies" in (properties or ())
            results, shortest = ensemble.evaluate(structure, with_gradient, per_atom, self._uq_mode)
            self._unread_gradients += 1
            self.current_min_dist = shortest
            ensemble.check_distances(structure, shortest)
            # Set `atoms` again: a signal handler may have used the calculator in the meantime.
            self.atoms, self.results, self._structure = own, results, structure
            self.eval_time = time.perf_counter() - started

    def _note_if_gradient_was_read(self) -> None:
        if isinstance(self.results, Results) and self.results.gradient_was_read:
            self._unread_gradients = 0

    def export_properties(self) -> Properties:
        """Return the results for `atoms.get_properties`, which accepts only ASE's own names."""
        return Properties({key: self.results[key] for key in all_outputs if key in self.results})

    # ---- further results

    @property
    def outputs(self) -> list[dict[str, OutputArray]]:
        """Each model's raw outputs for the last structure. They are computed on each access."""
        if self._structure is None:
            return []
        raw = self._ensemble.raw_outputs(self._structure)
        return [{name: x.view(OutputArray) for name, x in outputs.items()} for outputs in raw]

    def get_hessian(
        self, atoms: Atoms | None = None, indices: Sequence[int] | None = None
    ) -> np.ndarray:
        """Compute the second derivatives of the energy by the positions, in eV/Å².

        The result has the shape [3N, 3N]. With `indices`, it has only the rows of those atoms.
        """
        return self.ensemble.hessian(_structure_of(self.atoms if atoms is None else atoms), indices)

    def get_heat_flux(self, atoms: Atoms) -> HeatFlux:
        """Compute the heat flux at the atoms' velocities.

        The result has the attributes `total`, `convective` and `virial`. Each is a vector in
        eV Å per ASE unit of time, and is not divided by the volume.
        """
        return self.ensemble.heat_flux(atoms)

    # ---- extrapolation grades, which docs/uncertainty.md describes

    @property
    def available_uq_modes(self) -> list[str]:
        """The modes that `enable_uq` accepts. It is empty if the model has no data for grades."""
        with self._lock:
            self._ensemble = self._ensemble.with_own_grader()
            return self._ensemble.uq_modes

    def enable_uq(self, mode: str | None = None) -> None:
        """Add the extrapolation grade of each atom to `results`, as `gamma`.

        The default mode is "gamma_only". The mode "full" also adds the gradient of the grades' sum.
        """
        mode = mode or "gamma_only"
        with self._lock:
            self._ensemble = self._ensemble.with_own_grader()
            self._ensemble.require_uq_mode(mode)
            self._set_uq_mode(mode)

    def disable_uq(self) -> None:
        """Stop adding extrapolation grades to `results`."""
        self._set_uq_mode(None)

    def load_uq_artifacts(
        self,
        artifact_path: AnyPath,
        model_yaml: AnyPath | None = None,
        checkpoint: AnyPath | None = None,
        param_dtype: Any = None,
        compute_dsigma_dr: bool = True,
    ) -> None:
        """Load a cluster model (gmm_artifacts.npz), and switch the grades on.

        `model_yaml` and `checkpoint` are needed only if the calculator runs an export that has no
        instructions. `param_dtype` has no effect, since the checkpoint decides the precision.
        `compute_dsigma_dr` chooses the mode "full" instead of "gamma_only".
        """
        with self._lock:
            path = Path(artifact_path).expanduser()
            self._ensemble = self.ensemble.with_grade_file(path, model_yaml, checkpoint)
            self._set_uq_mode("full" if compute_dsigma_dr else "gamma_only")

    def set_active_set(self, filename: AnyPath) -> None:
        """Load the active set (*.asi) of an FS model, and switch the grades on."""
        self.load_uq_artifacts(filename, compute_dsigma_dr=False)

    def _set_uq_mode(self, mode: str | None) -> None:
        with self._lock:
            others = [name for name in self.implemented_properties if name != "gamma"]
            self.implemented_properties = [*others, "gamma"] if mode else others
            self._uq_mode, self.results = mode, {}


def _structure_of(atoms: Atoms | None) -> Structure:
    if atoms is None:
        raise OptionError("there is no structure to calculate. Pass an Atoms object.")
    return Structure.of(atoms)


def _array(atoms: Atoms, name: str) -> np.ndarray | None:
    """The array that one of the names in ASE's `all_changes` stands for."""
    if name == "cell":
        return atoms.cell.array
    return atoms.pbc if name == "pbc" else atoms.arrays.get(name)


def _differ(old: np.ndarray | None, new: np.ndarray | None, tolerance: float) -> bool:
    if old is None or new is None:
        return old is not new
    if old.shape != new.shape:
        return True
    if (old == new).all():
        return False
    return not np.abs(np.subtract(old, new, dtype=float)).max() <= tolerance  # true for NaN too

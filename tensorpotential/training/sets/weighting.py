"""Gives the structures and atoms of a fit their weights in the loss.

`fit.weighting` favours structures of low energy. It measures each structure's excess energy per
atom: above the convex hull, above the pure elements, or above the lowest structure. The keys
`fit.normalize_*` rescale the weights.
"""

import logging
from dataclasses import replace

import numpy as np

from tensorpotential.data.frame import Frame
from tensorpotential.errors import DataError, InputError
from tensorpotential.training.input.settings import Fit, Weighting
from tensorpotential.training.loss import labels_of
from tensorpotential.training.sets.dataset import Dataset, with_type_weights
from tensorpotential.training.sets.loading import Sets, elements_in

# The energies per atom, in eV, to which `zero_formation_energy` refers. They are those of the
# elements' ground states in PBE, as the formation energies of upstream GRACE imply them.
_TABLE = """
    H -3.392726 He -0.009060 Li -1.908923 Be -3.739413 B -6.679392 C -9.228665 N -8.336495
    O -4.946689 F -1.911479 Ne -0.025937 Na -1.322525 Mg -1.600280 Al -3.745576 Si -5.425318
    P -5.413303 S -4.136450 Cl -1.848537 Ar -0.068808 K -1.110399 Ca -2.005600 Sc -6.332469
    Ti -7.895492 V -9.083906 Cr -9.653047 Mn -9.162015 Fe -8.470021 Co -7.108318 Ni -5.780137
    Cu -4.099207 Zn -1.259744 Ga -3.028096 Ge -4.623028 As -4.659118 Se -3.495911 Br -1.553028
    Kr -0.056715 Rb -0.980534 Sr -1.689493 Y -6.466471 Zr -8.547701 Nb -10.101305 Mo -10.845650
    Tc -10.360639 Ru -9.274403 Rh -7.364308 Pd -5.179882 Ag -2.832556 Cd -0.922890 In -2.751684
    Sn -4.009572 Sb -4.129001 Te -3.143306 I -1.473366 Xe -0.036174 Cs -0.895402 Ba -1.918975
    La -4.936007 Ce -5.933089 Pr -4.780906 Nd -4.768147 Pm -4.750542 Sm -4.718586 Eu -10.257002
    Gd -14.076122 Tb -4.634366 Dy -4.606787 Ho -4.582409 Er -4.567719 Tm -4.475835 Yb -1.539608
    Lu -4.520951 Hf -9.957189 Ta -11.857778 W -12.958130 Re -12.444527 Os -11.227367
    Ir -8.838434 Pt -6.071133 Au -3.273882 Hg -0.303680 Tl -2.362643 Pb -3.712647 Bi -3.840489
    Ac -4.121175 Th -7.413858 Pa -9.514665 U -11.291410 Np -12.947780 Pu -14.267838
""".split()

_ELEMENTAL_ENERGIES = dict(zip(_TABLE[::2], map(float, _TABLE[1::2]), strict=True))

_MAX_DIMENSIONS = 5  # of a convex hull, so six elements: the number of facets grows steeply
_ROWS_AT_ONCE = 256  # of compositions, so that their product with all facets fits into memory
_LOW = 1.0  # eV per atom; structures up to this height above the hull form the group `low`

_log = logging.getLogger(__name__)


def weighted(sets: Sets, fit: Fit) -> Sets:
    """The sets with the weights that `fit` asks for. `fit.weighting` may also drop structures."""
    rules, result = fit.weighting, {}
    needs_hull = fit.compute_convex_hull or (rules and rules.energy == "convex_hull")
    heights = _heights_above_hull(sets) if needs_hull else {}
    # As in upstream GRACE, the column force_weight is not normalised. A mask or a factor is.
    are_final = all(x.summary["has_final_force_weights"].all() for x in sets.values())
    if fit.normalize_force_per_structure and are_final and not rules:
        _log.warning("fit.normalize_force_per_structure has no effect on the column force_weight")
    for name, dataset in sets.items():
        if fit.compute_convex_hull:
            dataset = dataset.with_values(heights[name], _in_group_low)
        if rules:
            _require_energies(dataset)
            excess = heights[name] if rules.energy == "convex_hull" else _excess(dataset, rules)
            dataset = _by_energy(name, dataset, excess, rules)
        elif fit.normalize_force_per_structure and not are_final:
            dataset = dataset.with_values(1 / (3 * dataset.summary["atoms"]), _scaled_force_weight)
        result[name] = _normalized(dataset) if fit.normalize_weights else dataset
    return result


def _in_group_low(frame: Frame, height: float) -> Frame:
    """Record the frame's height above the hull, and add it to the group `low` if it is small."""
    if height <= _LOW and "low" not in frame.groups:
        frame = replace(frame, groups=(*frame.groups, "low"))
    return replace(frame, extra={**frame.extra, "e_chull_dist_per_atom": height})


def _scaled_force_weight(frame: Frame, factor: float) -> Frame:
    given = np.ones(frame.atom_count) if frame.force_weight is None else frame.force_weight
    return replace(frame, force_weight=given * factor)


def _require_energies(dataset: Dataset) -> None:
    for position in np.flatnonzero(np.isnan(dataset.energies)):
        raise DataError(
            f"{dataset.as_read(position).place} has no energy, or one of weight 0, but "
            "fit.weighting needs the energy of every structure. Remove the structure, or that key."
        )


def height_above_hull(concentrations: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Each structure's energy above the lower convex hull of energy against composition.

    `concentrations` is [structure, element]. The `energies` and the result are per atom.
    """
    from scipy.spatial import ConvexHull

    points, which = np.unique(concentrations.round(12), axis=0, return_inverse=True)
    which = which.ravel()
    lowest = np.full(len(points), np.inf)
    np.minimum.at(lowest, which, energies)

    # Qhull needs coordinates in the space that the compositions span, which may be a mere line.
    _, spread, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    x = (points - points.mean(axis=0)) @ axes[spread > 1e-9].T
    if len(points) <= x.shape[1] + 1:
        return energies - lowest[which]
    if x.shape[1] > _MAX_DIMENSIONS:
        raise InputError(
            f"fit.compute_convex_hull allows {_MAX_DIMENSIONS + 1} elements, and the data have "
            f"{points.shape[1]}. Switch it off, and weight by `energy: cohesive`."
        )
    # Subtracting a linear fit keeps the hull's shape, and keeps large total energies from Qhull.
    affine = np.column_stack([x, np.ones(len(x))])
    y = lowest - affine @ np.linalg.lstsq(affine, lowest, rcond=None)[0]
    apex = [*np.zeros(x.shape[1]), y.max() + 1]  # gives the hull a volume
    facets = ConvexHull(
        np.vstack([np.column_stack([x, y]), apex]), qhull_options="Qt Q12"
    ).equations
    lower = facets[facets[:, -2] < -1e-7]
    planes = -np.delete(lower, -2, axis=1) / lower[:, -2:-1]
    # At each composition, the lower hull is the highest of the planes of its facets.
    rows = np.array_split(affine, len(affine) // _ROWS_AT_ONCE + 1)
    hull = np.concatenate([(some @ planes.T).max(axis=1) for some in rows])
    return energies - lowest[which] + (y - hull).clip(0)[which]


def _heights_above_hull(sets: Sets) -> dict[str, np.ndarray]:
    """The heights in each set, above one hull of all sets. NaN where there is no energy."""
    elements = elements_in(sets)
    concentrations = []
    for summary in (dataset.summary for dataset in sets.values()):
        placing = np.eye(len(elements))[[elements.index(symbol) for symbol in summary.elements]]
        concentrations.append(summary.counts @ placing / summary["atoms"][:, None])
    energies = np.concatenate([x.energies / x.summary["atoms"] for x in sets.values()])
    heights, known = np.full(len(energies), np.nan), ~np.isnan(energies)
    if not known.any():
        raise DataError("no structure has an energy, which a convex hull needs.")
    heights[known] = height_above_hull(np.vstack(concentrations)[known], energies[known])
    ends = np.cumsum([len(dataset) for dataset in sets.values()])
    return dict(zip(sets, np.split(heights, ends[:-1]), strict=True))


def _excess(dataset: Dataset, rules: Weighting) -> np.ndarray:
    """The cohesive or formation energies per atom, above the lowest one in the set."""
    energies, summary = dataset.energies / dataset.summary["atoms"], dataset.summary
    if rules.energy == "zero_formation_energy":
        for symbol in sorted(set(summary.elements) - set(_ELEMENTAL_ENERGIES)):
            raise InputError(
                f"fit.weighting: no energy of {symbol} is tabulated. Use `energy: convex_hull`."
            )
        elemental = summary.counts @ [_ELEMENTAL_ENERGIES[symbol] for symbol in summary.elements]
        energies = (energies - elemental / summary["atoms"]).clip(0)
    return energies - energies.min()


def _kept_positions(dataset: Dataset, excess: np.ndarray, rules: Weighting) -> np.ndarray:
    """The positions of the structures that pass the limits of `fit.weighting`, shuffled."""
    summary = dataset.summary
    allowed = (excess < rules.DEup) & ~(summary["largest_force"] > (rules.DFup or np.inf))
    if rules.reftype != "all":
        allowed &= summary["is_bulk"] == (rules.reftype == "bulk")
    lower, upper = (np.flatnonzero(allowed & ((excess < rules.DElow) == x)) for x in (True, False))

    def drawn(positions: np.ndarray, count: int | None) -> np.ndarray:
        return positions[np.random.RandomState(rules.seed).permutation(len(positions))[:count]]

    counts = rules.n_lower, rules.n_upper
    if rules.nfit and counts == (None, None):
        counts = rules.nfit, max(rules.nfit - len(lower), 0)
    tiers = zip((lower, upper), counts, strict=True)
    return drawn(np.concatenate([x if n is None else drawn(x, n) for x, n in tiers]), None)


def _by_energy(name: str, dataset: Dataset, excess: np.ndarray, rules: Weighting) -> Dataset:
    """The structures that `fit.weighting` keeps, with weights that add up to 1."""
    kept = _kept_positions(dataset, excess, rules)
    if not len(kept):
        raise InputError(f"fit.weighting leaves nothing of the {name} set. Raise DEup or DFup.")
    _log.info("fit.weighting keeps %d of the %d %s structures", len(kept), len(dataset), name)
    dataset, excess = dataset.select(kept), excess[kept]
    if any(dataset.as_read(k).energy_weight is not None for k in range(len(dataset))):
        _log.warning("fit.weighting replaces the weights in the %s data, but keeps zeros", name)
    weights, is_low = 1 / (excess + rules.DE) ** 2, excess < rules.DElow
    if rules.wlow is not None and is_low.any() and not is_low.all():
        weights[is_low] *= rules.wlow / weights[is_low].sum()
        weights[~is_low] *= (1 - rules.wlow) / weights[~is_low].sum()
    weights /= weights.sum()

    def of_atoms(frame: Frame) -> np.ndarray:
        if frame.forces is None:
            return np.zeros(frame.atom_count)
        is_label = True if frame.force_weight is None else frame.force_weight > 0
        return is_label / ((frame.forces**2).sum(axis=1) + rules.DF)

    total = sum(w * of_atoms(frame).sum() for w, frame in zip(weights, dataset, strict=True)) or 1

    def change(frame: Frame, w: float) -> Frame:
        frame = replace(
            frame, energy_weight=w, force_weight=of_atoms(frame) * w / total, virial_weight=w
        )
        return with_type_weights(frame, dataset.type_weights)

    return dataset.with_values(weights, change)


def _normalized(dataset: Dataset) -> Dataset:
    """The data set with its weights of each kind divided by their sum."""
    kinds = ("energy_weight", "forces_weight", "virial_weight")
    totals = np.zeros(len(kinds))
    for labels in map(labels_of, dataset):
        totals += [labels[kind].sum() for kind in kinds]

    def change(row: int, frame: Frame) -> Frame:
        labels = labels_of(frame)
        energy, forces, virial = (labels[k] / (x or 1) for k, x in zip(kinds, totals, strict=True))
        return replace(
            frame, energy_weight=energy.item(), force_weight=forces, virial_weight=virial.item()
        )

    return replace(dataset, changes=(*dataset.changes, change))

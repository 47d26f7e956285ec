"""`grace_uq select --ensemble`: picks the structures on which several models disagree most."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.bulk import Request, Row, computations
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.uq.pool.job import PoolJob, graded

_log = logging.getLogger(__name__)


def select_by_spread(
    job: PoolJob, models: Sequence[str], count: int | None, lowest: float, highest: float
) -> None:
    """Write up to `count` structures whose spread lies in this range, the largest first.

    An atom's spread is the root mean square distance of the models' forces from their mean, in
    eV/Å. That of a structure is the largest of its atoms.
    """
    job.check_files(models)
    calc = TPCalculator(list(models), enable_uq_if_available=False, threads=job.threads)
    pool = StructureFile(job.pool, job.options)

    def spread_of(compute: Callable[[], Row]) -> float:
        _, extras = compute()
        return float(np.linalg.norm(extras["forces_std"], axis=1).max())

    indices, structures = zip(*pool.atoms.items(), strict=True)
    request = Request(("forces",), extra=("forces_std",))
    each = computations(structures, calc, request, largest_first=False)
    spreads = graded(pool, ((indices[k], partial(spread_of, x)) for k, x in each))
    ranking = sorted(spreads, key=spreads.__getitem__, reverse=True)
    picks = [k for k in ranking if lowest <= spreads[k] <= highest][:count]
    if not picks:
        _log.warning("No structure has a spread between --spread-min and --spread-max")
    job.save(pool, {k: {"strategy": "spread", "force_spread": spreads[k]} for k in picks})
    _log.info("Wrote %s, with %d of %d structures", job.output, len(picks), len(pool.records))

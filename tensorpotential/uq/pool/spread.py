"""`grace_uq select --ensemble`: picks the structures on which several models disagree most."""

import logging
from collections.abc import Sequence

import numpy as np

from tensorpotential.calculator import TPCalculator
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.uq.pool.job import PoolJob, grade_each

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

    def spread_of(index: int) -> float:
        calc.get_forces(pool.atoms[index])
        return float(np.linalg.norm(calc.results["forces_std"], axis=1).max())

    spreads = grade_each(pool, spread_of)
    ranking = sorted(spreads, key=spreads.__getitem__, reverse=True)
    picks = [k for k in ranking if lowest <= spreads[k] <= highest][:count]
    if not picks:
        _log.warning("No structure has a spread between --spread-min and --spread-max")
    job.save(pool, {k: {"strategy": "spread", "force_spread": spreads[k]} for k in picks})
    _log.info("Wrote %s, with %d of %d structures", job.output, len(picks), len(pool.records))

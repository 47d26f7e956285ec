"""Turns data files into a folder of shards, for grace_preprocess."""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import progress, tracked, working
from tensorpotential.data.checks.duplicates import warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.conversions import uses_corrected_energy
from tensorpotential.data.labels.framing import Notes, check_options, report_labels
from tensorpotential.data.reading import check_source
from tensorpotential.data.record import atomic_numbers
from tensorpotential.data.shards import format as layout
from tensorpotential.data.shards.ledger import Ledger, files_of, read_sealed
from tensorpotential.data.shards.making import Recipe, make_shard, split_chunks
from tensorpotential.data.shards.reading import is_made_by_upstream, open_shards
from tensorpotential.data.shards.workers import Workers
from tensorpotential.errors import DataError, OptionError
from tensorpotential.execution.native.machine import usable_cpus

_log = logging.getLogger(__name__)

_MOST_WORKERS = 8  # one reading process cannot keep more of them busy
_PARALLEL_BYTES = 1 << 19  # smaller inputs are done before the workers would have started
_FLAGS = "flags.json"
_NOT_IN_DATABASES = ("Po", "At", "Rn", "Fr", "Ra")
# The named sets of elements have H to Pu, except for these.
_LEFT_OUT = {"ALL": (), "Alexandria": _NOT_IN_DATABASES, "MP": _NOT_IN_DATABASES}
_LISTED = ("file", "source", "first_frame", "records", "bytes", "crc32")  # in the manifest
_COUNTED = {"structures": "records", "atoms": "atoms", "neighbours": "bonds"}  # by strategy


@dataclass(frozen=True)
class Job:
    """One call of grace_preprocess. Several calls (tasks) may share the work on one folder."""

    inputs: Sequence[Path]
    output: Path
    recipe: Recipe
    elements: Sequence[str] | None  # None for those in the data
    batch_size: int  # in the unit that `strategy` names; these three only go into the statistics
    strategy: str
    precision: str
    task: int = 0
    task_count: int = 1
    takes_all: bool = False  # whether to do the work that other tasks have left, too
    rerun: bool = False

    def owns(self, source: int, part: int) -> bool:
        """Whether this task makes the shard `part` of the input `source`.

        If there are enough inputs, each task gets whole inputs, so that each is read only once.
        """
        turn = source if len(self.inputs) >= self.task_count else source + part
        return self.takes_all or turn % self.task_count == self.task


def worker_count() -> int:
    """Return how many processes make shards."""
    return min(usable_cpus(), _MOST_WORKERS)


def remembered_flags(output: Path) -> dict[str, Any]:
    """Return the flags of the last run in this folder.

    Job scripts for upstream GRACE give most flags only to the first stage.
    """
    document = read_sealed(output / layout.WORK_FOLDER / _FLAGS) if output.is_dir() else None
    return document["flags"] if document else {}


def named_elements(words: Sequence[str]) -> Sequence[str]:
    """Return the sorted elements for --elements, which are symbols or the name of a set."""
    if len(words) == 1 and words[0] in _LEFT_OUT:
        return sorted(set(SYMBOLS[1:95]).difference(_LEFT_OUT[words[0]]))
    if len(set(atomic_numbers(words, "--elements"))) < len(words):
        raise OptionError("--elements names an element twice. Give each once, as in Mo,Nb.")
    return sorted(words)


def preprocess(job: Job, flags: dict[str, Any]) -> None:
    """Make this task's shards. The task that finds all shards present completes the folder.

    `flags` are stored for `remembered_flags`.
    """
    check_options(job.recipe.options)
    for path in job.inputs:
        check_source(path)
    ledger = Ledger(job.output, job.inputs, job.recipe, job.task)
    _check_output(job, ledger)
    ledger.prepare()
    ledger.write(ledger.work / _FLAGS, layout.encode_json(layout.sealed({"flags": flags})))
    size = sum(x.stat().st_size for path in job.inputs for x in files_of(path))
    done = 0
    with (
        contextlib.closing(Workers(worker_count() if size > _PARALLEL_BYTES else 1)) as workers,
        progress("Making shards") as show,
    ):
        for (source, part), (content, facts) in workers.map(make_shard, _missing(job, ledger)):
            _check_elements(job, source, facts)
            ledger.add_shard(source, part, content, facts)
            done += facts["records"]
            show(None, f"{done:,} structures")
    with working("Checking the shards"):
        shards = ledger.all_shards()
    if shards is None:
        _log.info("Task %d has done its share. The last to end completes the folder.", job.task)
        return
    if kept := sum(shard["records"] for shard in shards) - done:
        _log.info("%s structures were already done.", f"{kept:,}")
    _complete(job, ledger, shards)


def _check_output(job: Job, ledger: Ledger) -> None:
    if job.output.exists() and not job.output.is_dir():
        raise DataError(f"{job.output} is a file. Name a folder with --output.")
    for folder in (ledger.result, ledger.work):
        if is_made_by_upstream(folder):
            raise DataError(
                f"{folder} holds TensorFlow datasets of upstream GRACE. Name another --output."
            )
        for path in job.inputs:
            if path.resolve() in folder.resolve().parents:
                raise DataError(f"{job.output} lies in the input {path}. Name another --output.")
            if folder.resolve() in path.resolve().parents:
                raise DataError(f"{path} is an input, and lies in {folder}. Name another --output.")


def _missing(job: Job, ledger: Ledger) -> Iterator[tuple[tuple[int, int], tuple[Any, ...]]]:
    """Yield a job for `Workers.map` for each shard that this task still has to make."""

    def is_needed(source: int, part: int) -> bool:
        return job.owns(source, part) and (job.rerun or not ledger.shard(source, part))

    for source, path in enumerate(tracked(job.inputs, len(job.inputs), "Files")):
        if not any(job.owns(source, part) for part in range(job.task_count)):
            continue
        count = ledger.part_count(source)
        if count is not None and not any(is_needed(source, part) for part in range(count)):
            continue
        if ledger.is_outdated(source):
            _log.info("%s or the options have changed, so its shards are made again.", path)
            ledger.mark_incomplete()
        count = 0
        for count, chunk in enumerate(split_chunks(path, job.recipe.options), 1):
            if is_needed(source, count - 1):
                yield (source, count - 1), (chunk, str(path), job.recipe)
        if not count:
            raise DataError(f"{path} holds no structures.")
        ledger.set_part_count(source, count)


def _check_elements(job: Job, source: int, shard: dict[str, Any]) -> None:
    for symbol, index in shard["elements"].items():
        if job.elements is not None and symbol not in job.elements:
            raise DataError(
                f"{job.inputs[source]}, structure {index}: {symbol} is not among --elements. "
                "Add it, or leave out that flag."
            )


def _complete(job: Job, ledger: Ledger, shards: list[dict[str, Any]]) -> None:
    """Write the statistics and the manifest, and check the labels of the whole data set."""
    notes: list[Notes] = [Counter() for _ in job.inputs]
    for shard in shards:
        _check_elements(job, shard["source"], shard)
        notes[shard["source"]].update({(what, key): n for what, key, n in shard["notes"]})
    for path, found in zip(job.inputs, notes, strict=True):
        report_labels(str(path), job.recipe.options, found)
    counts = (sum(shard[key] for shard in shards) for key in ("corrected", "with_energy"))
    uses_corrected_energy(job.recipe.energy_column, next(counts), next(counts), "--energy-col")
    stats = _statistics(job, shards)
    manifest = {
        "format": layout.FORMAT,
        "version": layout.VERSION,
        "sources": [
            {"file": str(path), "sha256": ledger.content_hash(source)}
            for source, path in enumerate(job.inputs)
        ],
        "shards": [{key: shard[key] for key in _LISTED} for shard in shards],
        "stats_crc32": layout.sealed(stats)["crc32"],
    }
    names = {shard["file"] for shard in shards}
    for path in ledger.result.glob("shard_*-*.bin"):
        if path.name not in names:  # left by an earlier run on more data
            path.unlink(missing_ok=True)
    ledger.write(ledger.result / layout.STATS, layout.encode_json(stats))
    ledger.write(ledger.result / layout.MANIFEST, layout.encode_json(layout.sealed(manifest)))
    if job.task_count == 1 or job.takes_all:  # otherwise another task may still be writing
        frames = open_shards(ledger.result)
        warn_about_labels(frames, job.recipe.options)
        warn_about_duplicates({"": frames})
    count = f"{stats['total_num_structures']:,}"
    _log.info("%s is complete: %s structures in %d shards.", ledger.result, count, len(shards))


def _statistics(job: Job, shards: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the content of stats.json, with the keys of upstream GRACE."""

    def total(key: str) -> Any:
        return sum(shard[key] for shard in shards)

    elements = job.elements or sorted({symbol for shard in shards for symbol in shard["elements"]})
    squares = math.fsum(shard["sum_sqr_forces"] for shard in shards)
    return {
        "element_map": {symbol: index for index, symbol in enumerate(elements)},
        "scale": math.sqrt(squares / (3 * total("atoms_with_forces"))) if squares else 1.0,
        "avg_n_neigh": total("bonds") / total("atoms"),
        "cutoff": job.recipe.cutoff,
        "cutoff_dict": job.recipe.cutoff_dict,
        "batch_size": job.batch_size,
        "strategy": job.strategy,
        "precision": job.precision,
        "sum_sqr_forces": squares,
        "total_num_of_neighs": total("bonds"),
        "total_num_of_atoms": total("atoms"),
        "total_num_structures": total("records"),
        "total_num_of_batches": min(
            total("records"), -(-total(_COUNTED[job.strategy]) // job.batch_size)
        ),
    }

"""What grace_preprocess does: turn data files into a folder of shards."""

import contextlib
import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import progress, tracked, working
from tensorpotential.data.checks.duplicates import warn_about_duplicates
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.conversions import uses_corrected_energy
from tensorpotential.data.labels.framing import Notes, check_named_keys, check_options, conclude
from tensorpotential.data.reading import check_source
from tensorpotential.data.record import atomic_numbers
from tensorpotential.data.shards import format as layout
from tensorpotential.data.shards.ledger import Ledger, files_of, read_sealed
from tensorpotential.data.shards.making import Recipe, make_shard, split_chunks
from tensorpotential.data.shards.reading import is_reference_made, open_shards
from tensorpotential.errors import DataError, OptionError
from tensorpotential.execution.native.machine import usable_cpus

_log = logging.getLogger(__name__)


# Running a function on a stream of arguments in several processes, in bounded memory.

_MOST_WORKERS = 8  # one reader cannot feed more


def worker_count() -> int:
    return min(usable_cpus(), _MOST_WORKERS)


class Workers:
    """They are forked at once, while this process is small and has no threads. A count of one
    means this process itself."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = None
        if count > 1:
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(count, context, _serve, (os.getpid(),))
            self._pool.submit(int).result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self, function: Callable[..., Any], jobs: Iterable[tuple[Any, tuple[Any, ...]]]
    ) -> Iterator[tuple[Any, Any]]:
        """A job is a tag and the arguments. Gives the tags with the results, in order."""
        if self._pool is None:
            yield from ((tag, function(*arguments)) for tag, arguments in jobs)
            return
        pending: deque[tuple[Any, Future]] = deque()
        try:
            for tag, arguments in jobs:
                pending.append((tag, self._pool.submit(function, *arguments)))
                while pending and (len(pending) > self._count + 1 or pending[0][1].done()):
                    done, future = pending.popleft()
                    yield done, future.result()
            yield from ((tag, future.result()) for tag, future in pending)
        except BrokenProcessPool:
            raise DataError(
                "a worker process was killed, perhaps for lack of memory. Run the same command "
                "to go on; OMP_NUM_THREADS limits the number of workers."
            ) from None


def _serve(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()


_PARALLEL_BYTES = 1 << 19  # less is done before the workers have started
_FLAGS = "flags.json"
_NOT_IN_DATABASES = ("Po", "At", "Rn", "Fr", "Ra")
_LEFT_OUT = {"ALL": (), "Alexandria": _NOT_IN_DATABASES, "MP": _NOT_IN_DATABASES}  # of H to Pu
_LISTED = ("file", "source", "first_frame", "records", "bytes", "crc32")
_COUNTED = {"structures": "records", "atoms": "atoms", "neighbours": "bonds"}


@dataclass(frozen=True)
class Job:
    inputs: Sequence[Path]
    output: Path
    recipe: Recipe
    elements: Sequence[str] | None  # None for those in the data
    batch_size: int  # in the unit that `strategy` names; these three only go into the statistics
    strategy: str
    precision: str
    task: int = 0
    task_count: int = 1
    takes_all: bool = False  # whatever the other tasks have left undone, too
    rerun: bool = False

    def owns(self, source: int, part: int) -> bool:
        """Whole files where there are enough of them, so that each is read once."""
        turn = source if len(self.inputs) >= self.task_count else source + part
        return self.takes_all or turn % self.task_count == self.task


def remembered_flags(output: Path) -> dict[str, Any]:
    """Job scripts give most flags to the first stage alone."""
    document = read_sealed(output / layout.WORK_FOLDER / _FLAGS) if output.is_dir() else None
    return document["flags"] if document else {}


def named_elements(words: Sequence[str]) -> Sequence[str]:
    if len(words) == 1 and words[0] in _LEFT_OUT:
        return sorted(set(SYMBOLS[1:95]).difference(_LEFT_OUT[words[0]]))
    if len(set(atomic_numbers(words, "--elements"))) < len(words):
        raise OptionError("--elements names an element twice. Give each once, as in Mo,Nb.")
    return sorted(words)


def preprocess(job: Job, flags: dict[str, Any]) -> None:
    """Does this task's share. Whichever task finds all shards there completes the folder."""
    check_options(job.recipe.options)
    for path in job.inputs:
        check_source(path)
    ledger = Ledger(job.output, job.inputs, job.recipe, job.task)
    _check_output(job, ledger)
    ledger.prepare()
    ledger.write(ledger.work / _FLAGS, layout.encode_json(layout.sealed({"flags": flags})))
    is_large = (
        sum(x.stat().st_size for path in job.inputs for x in files_of(path)) > _PARALLEL_BYTES
    )
    done = 0
    with (
        contextlib.closing(Workers(worker_count() if is_large else 1)) as workers,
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
        if is_reference_made(folder):
            raise DataError(
                f"{folder} holds the reference's TensorFlow datasets. Name another --output."
            )
        for path in job.inputs:
            if path.resolve() in folder.resolve().parents:
                raise DataError(f"{job.output} lies in the input {path}. Name another --output.")
            if folder.resolve() in path.resolve().parents:
                raise DataError(f"{path} is an input, and lies in {folder}. Name another --output.")


def _missing(job: Job, ledger: Ledger) -> Iterator[tuple[tuple[int, int], tuple[Any, ...]]]:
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
            ledger.withdraw()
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
    notes: list[Notes] = [Counter() for _ in job.inputs]
    for shard in shards:
        _check_elements(job, shard["source"], shard)
        notes[shard["source"]].update({(what, key): n for what, key, n in shard["notes"]})
    for path, found in zip(job.inputs, notes, strict=True):
        check_named_keys(str(path), job.recipe.options, found)
        conclude(str(path), job.recipe.options, found)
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
        if path.name not in names:  # of an earlier run on more data
            path.unlink(missing_ok=True)
    ledger.write(ledger.result / layout.STATS, layout.encode_json(stats))
    ledger.write(ledger.result / layout.MANIFEST, layout.encode_json(layout.sealed(manifest)))
    if job.task_count == 1 or job.takes_all:  # or else another task may be writing its shards again
        frames = open_shards(ledger.result)
        warn_about_labels(frames, job.recipe.options)
        warn_about_duplicates({"": frames})
    count = f"{stats['total_num_structures']:,}"
    _log.info("%s is complete: %s structures in %d shards.", ledger.result, count, len(shards))


def _statistics(job: Job, shards: list[dict[str, Any]]) -> dict[str, Any]:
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

"""What ASE does not tell about a VASP run: whether it converged, and whether it ended."""

import logging
import re
from pathlib import Path

_log = logging.getLogger(__name__)
_NELM = re.compile(rb'NELM(?:\s*=|">)\s*(\d+)')
_ITERATION = re.compile(rb"-+ Iteration\s*(\d+)\s*\(\s*(\d+)\)")


def warn_about_run(file: Path, source: str, format: str, count: int) -> None:
    """VASP 5 says "EDIFF is reached" even when it gives up, so the iterations are counted."""
    limit, iterations, has_ended = (_scan_xml if format == "vasp-xml" else _scan_outcar)(file)
    steps = [str(step) for step, n in enumerate(iterations[:count]) if limit and n >= limit]
    if steps:
        _log.warning(
            "%s: %d of %d structures (%s) are unconverged: the electronic loop stopped at NELM = "
            "%d. Their labels may be wrong; leave them out, or run them with a larger NELM.",
            *(source, len(steps), count, ", ".join(steps[:10]) + ", …" * (len(steps) > 10), limit),
        )
    if not has_ended:
        _log.warning("%s: the run did not end; %d structures were read.", source, count)


def _scan_outcar(file: Path) -> tuple[int, list[int], bool]:
    limit, iterations, last, has_ended = 0, [], 0, False
    with file.open("rb") as lines:
        for line in lines:
            if b"Iteration" in line and (match := _ITERATION.search(line)):
                last = int(match[2])
            elif b"NELM" in line and (match := _NELM.search(line)):
                limit = int(match[1])
            elif b"FREE ENERGIE OF THE ION-ELECTRON SYSTEM" in line:
                iterations.append(last)
                last = 0
            elif b"General timing and accounting" in line:
                has_ended = True
    return limit, iterations, has_ended


def _scan_xml(file: Path) -> tuple[int, list[int], bool]:
    limit, iterations, has_ended = 0, [], False
    with file.open("rb") as lines:
        for line in lines:
            if b"<calculation>" in line:
                iterations.append(0)
            elif b"<scstep>" in line and iterations:
                iterations[-1] += 1
            elif not limit and b'"NELM"' in line and (match := _NELM.search(line)):
                limit = int(match[1])  # a later one belongs to the response functions
            elif b"</modeling>" in line:
                has_ended = True
    return limit, iterations, has_ended

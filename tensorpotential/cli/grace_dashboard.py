"""The command grace_dashboard. Upstream GRACE has a web server here; this says what replaces it."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Print where to find the report of a fit, and return the exit code 1."""
    print(
        "error: this package has no grace_dashboard. Each fit writes seed/<N>/report.html, with "
        "its learning curves, errors and parity plots: open that in a browser. To compare fits, "
        "read their test_metrics.yaml with tensorpotential.utils.load_metrics.",
        file=sys.stderr,
    )
    return 1

"""Where this process stands among the workers of a fit."""

import json
import os

from tensorpotential.errors import InputError


def cluster_position() -> tuple[int, int]:
    """This worker's number and the number of workers, from TF_CONFIG."""
    if not os.environ.get("TF_CONFIG"):
        return 0, 1
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        roles = [
            (kind, k) for kind in ("chief", "worker") for k in range(len(cluster.get(kind, ())))
        ]
        return roles.index((task["type"], int(task["index"]))), len(roles)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            "the variable TF_CONFIG names no worker of its cluster. Unset it, or write it as "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from None

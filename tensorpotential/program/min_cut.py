"""A minimum cut of a small graph. Importing SciPy's would take longer than loading a model does."""

from collections import defaultdict
from collections.abc import Mapping


def source_side(capacities: Mapping[tuple[int, int], int], source: int, sink: int) -> set[int]:
    """The smallest set of vertices around `source` that has a cheapest cut from `sink`."""
    left: dict[int, dict[int, int]] = defaultdict(dict)
    for (tail, head), capacity in capacities.items():
        left[tail][head] = capacity
        left[head].setdefault(tail, 0)
    while True:
        parent, queue = {source: source}, [source]
        for tail in queue:  # grows while it is walked
            for head, capacity in left[tail].items():
                if capacity and head not in parent and head != sink:
                    parent[head] = tail
                    queue.append(head)
        ends = [tail for tail in queue if left[tail].get(sink)]
        if not ends:
            return set(queue)
        for end in ends:
            path = [(end, sink)]
            while path[-1][0] != source:
                path.append((parent[path[-1][0]], path[-1][0]))
            flow = min(left[tail][head] for tail, head in path)
            for tail, head in path:
                left[tail][head] -= flow
                left[head][tail] += flow

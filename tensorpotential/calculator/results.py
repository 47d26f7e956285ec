"""A calculator's `results`, in which the forces and the grades can be computed on demand."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

Values = dict[str, Any]


class Results(dict[str, Any]):
    """A dict that looks complete, but computes some of its entries when they are first read.

    `gradient_was_read` records whether anybody has read one of `gradient_keys`, such as the forces.
    """

    def __init__(self, values: Values, gradient_keys: Container[str]) -> None:
        super().__init__(values)
        self.gradient_was_read = False
        self._gradient_keys = gradient_keys
        self._pending: dict[str, Callable[[], Values]] = {}

    def defer(self, keys: Iterable[str], compute: Callable[[], Values]) -> None:
        """Promise these keys. When one of them is read, `compute` is called to give them all."""
        self._pending |= dict.fromkeys(keys, compute)

    def _compute_if_deferred(self, key: str) -> None:
        self.gradient_was_read |= key in self._gradient_keys
        if compute := self._pending.get(key):
            for name, value in compute().items():
                super().setdefault(name, value)
            self._pending = {k: x for k, x in self._pending.items() if x is not compute}

    def _complete(self) -> None:
        self.gradient_was_read = True
        for key in list(self._pending):
            self._compute_if_deferred(key)

    def __getitem__(self, key: str) -> Any:
        self._compute_if_deferred(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._pending

    def __iter__(self) -> Iterator[str]:
        self._complete()
        return super().__iter__()

    def __len__(self) -> int:
        return len(self._pending.keys() | super().keys())

    def clear(self) -> None:
        self._pending = {}
        super().clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _after_completing(name: str) -> Callable[..., Any]:
    """Wrap the dict method of this name, so that it sees the deferred entries too."""

    def method(self: Results, /, *arguments: Any) -> Any:
        self._complete()
        return getattr(dict, name)(self, *arguments)

    return method


# These methods of dict do not call __getitem__, so all deferred entries are computed first.
for _name in (
    *("keys", "values", "items", "copy", "pop", "popitem", "setdefault", "__delitem__"),
    *("__repr__", "__eq__", "__ne__", "__or__", "__ror__", "__reversed__"),
):
    setattr(Results, _name, _after_completing(_name))

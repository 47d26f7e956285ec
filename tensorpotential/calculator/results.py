"""A calculator's `results`, of which the backward pass and the grades may be outstanding."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Values = dict[str, Any]


class Results(dict[str, Any]):
    """Looks like a complete dict. Whoever first looks at an outstanding entry has it computed."""

    def __init__(
        self, values: Values, gradient_keys: frozenset[str], finish: Callable[[], Values] | None
    ) -> None:
        super().__init__(values)
        self.gradient_was_read = False
        self._gradient_keys = gradient_keys
        self._pending: dict[str, Callable[[], Values]] = {}
        if finish:
            self.defer(gradient_keys, finish)

    def defer(self, keys: Iterable[str], compute: Callable[[], Values]) -> None:
        self._pending |= dict.fromkeys(keys, compute)

    def _provide(self, key: str) -> None:
        self.gradient_was_read |= key in self._gradient_keys
        if compute := self._pending.get(key):
            for name, value in compute().items():
                super().setdefault(name, value)
            self._pending = {k: x for k, x in self._pending.items() if x is not compute}

    def _complete(self) -> None:
        self.gradient_was_read = True
        for key in list(self._pending):
            self._provide(key)

    def __getitem__(self, key: str) -> Any:
        self._provide(key)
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


def _on_all_entries(name: str) -> Callable[..., Any]:
    def method(self: Results, /, *arguments: Any) -> Any:
        self._complete()
        return getattr(dict, name)(self, *arguments)

    return method


for _name in (
    *("keys", "values", "items", "copy", "pop", "popitem", "setdefault", "__delitem__"),
    *("__repr__", "__eq__", "__ne__", "__or__", "__ror__", "__reversed__"),
):
    setattr(Results, _name, _on_all_entries(_name))

"""A calculator's `results`, of which the backward pass may still be outstanding."""

from collections.abc import Callable, Iterator
from typing import Any

Values = dict[str, Any]


class Results(dict[str, Any]):
    """Looks like a complete dict. Whoever first looks at a gradient has it computed."""

    def __init__(
        self, values: Values, gradient_keys: frozenset[str], finish: Callable[[], Values] | None
    ) -> None:
        super().__init__(values)
        self.gradient_was_read = False
        self._gradient_keys = gradient_keys
        self._finish = finish

    def _complete(self) -> None:
        self.gradient_was_read = True
        if finish := self._finish:
            for key, value in finish().items():
                super().setdefault(key, value)
            self._finish = None

    def __getitem__(self, key: str) -> Any:
        if key in self._gradient_keys:
            self._complete()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (bool(self._finish) and key in self._gradient_keys)

    def __iter__(self) -> Iterator[str]:
        self._complete()
        return super().__iter__()

    def __len__(self) -> int:
        pending = self._gradient_keys if self._finish else frozenset()
        return len(pending.union(super().keys()))

    def clear(self) -> None:
        self._finish = None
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

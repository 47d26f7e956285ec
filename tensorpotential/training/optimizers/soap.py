"""SOAP: Adam in a rotated basis, after Vyas et al. (2024).

Adam scales each weight on its own, which is slow where the gradients of weights are correlated, as
they are for similar basis functions. SOAP keeps the covariance of the gradient along each axis of
each array of weights, and runs Adam in the eigenvectors of those covariances.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tensorpotential.training.weight_vector import WeightVector

_LONGEST_AXIS = 256  # a longer one is not rotated, since its matrices would cost too much
_UPDATES_PER_BASIS = 10
_MEMORY = 0.99  # the momentum of the covariances

Slots = Mapping[str, np.ndarray]


class Rotations:
    """Rotates vectors like that of the weights, array by array and axis by axis.

    Its state is two of the optimizer's slots, `covariances` and `bases`. Each is one vector, which
    holds a square matrix for each rotated axis.
    """

    def __init__(self, vector: WeightVector) -> None:
        self._vector, self.size = vector, 0
        self._axes: dict[str, list[tuple[int, slice | None]]] = {}  # lengths, and their matrices
        for name, shape in zip(vector.names, vector.shapes, strict=True):
            self._axes[name] = []
            for length in (n for n in shape if n > 1):
                start, is_rotated = self.size, length <= _LONGEST_AXIS
                self.size += length**2 * is_rotated
                self._axes[name].append((length, slice(start, self.size) if is_rotated else None))

    def _each_axis(self) -> Iterator[tuple[str, int, int, slice]]:
        """For each rotated axis: its weight, the size of the axes before it, its length, and the
        place of its matrix."""
        for name, axes in self._axes.items():
            before = 1
            for length, place in axes:
                if place:
                    yield name, before, length, place
                before *= length

    def rotated(self, x: np.ndarray, bases: np.ndarray, back: bool = False) -> np.ndarray:
        """The vector x in these bases, or with `back` the reverse."""
        result = {}
        for name, array in self._vector.split(x).items():
            for length, place in self._axes[name]:  # each axis in turn goes from first to last
                array = array.reshape(length, -1).T
                if place:
                    basis = bases[place].reshape(length, length)
                    array = array @ (basis.T if back else basis)
            result[name] = array
        return self._vector.joined(result)

    def updated(self, old: Slots, gradient: np.ndarray, iteration: int) -> Slots:
        """Add a gradient to the covariances, and turn to new bases if that is due."""
        products, arrays = np.empty_like(old["covariances"]), self._vector.split(gradient)
        for name, before, length, place in self._each_axis():
            rows = arrays[name].reshape(before, length, -1).swapaxes(0, 1).reshape(length, -1)
            products[place] = (rows @ rows.T).ravel()
        new = {**old, "covariances": _MEMORY * old["covariances"] + (1 - _MEMORY) * products}
        is_due = (iteration - 1) % _UPDATES_PER_BASIS == 0 and np.isfinite(products).all()
        return self._in_new_bases(new, is_first=iteration == 1) if is_due else new

    def _in_new_bases(self, old: Slots, is_first: bool) -> Slots:
        """Follow the eigenvectors by one step of the power method, and carry the moments over."""
        bases, second = np.empty_like(old["bases"]), old["second_moment"].copy()
        arrays = self._vector.split(second)
        for name, before, length, place in self._each_axis():
            covariance = old["covariances"][place].reshape(length, length).astype(float)
            if is_first:
                bases[place] = np.linalg.eigh(covariance)[1][:, ::-1].ravel()
                continue
            basis = old["bases"][place].reshape(length, length)
            stretched = covariance @ basis
            order = np.argsort(-np.sum(basis * stretched, axis=0), kind="stable")
            bases[place] = np.linalg.qr(stretched[:, order])[0].ravel()
            moments = arrays[name].reshape(before, length, -1)
            moments[...] = moments[:, order]
        first = self.rotated(self.rotated(old["first_moment"], old["bases"], back=True), bases)
        return {**old, "bases": bases, "first_moment": first, "second_moment": second}

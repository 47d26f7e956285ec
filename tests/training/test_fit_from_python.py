"""The function `tensorpotential.fit`."""

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from support.fits import labelled_cells, quick  # noqa: F401

from tensorpotential import fit, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import DataError, InputError, OptionError

pytestmark = pytest.mark.usefixtures("quick")
SMALL = {"fit.maxiter": np.int64(3), "potential.kwargs.lmax": 1, "potential.kwargs.n_rad_max": 4}


def test_atoms_give_a_model_with_its_true_errors_and_leave_no_file(here):
    train, test, epochs = labelled_cells(), labelled_cells(4, seed=1), {}
    result = fit(train, test, settings=SMALL, callback=epochs.__setitem__)
    assert list(epochs) == [1, 2, 3] and set(epochs[3]) == {"train", "validation", "test"}
    calc = TPCalculator(result.model)
    errors = np.concatenate([calc.get_forces(x) - x.get_forces() for x in test])
    assert result.metrics["test"]["mae/f_comp"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert not list(here.iterdir())


def test_a_folder_gets_the_fit_and_is_never_written_over(here):
    ase.io.write("data.xyz", labelled_cells())
    result = fit("data.xyz", settings=SMALL | {"seed": 2}, folder="my fit")
    stored = load_model(here / "my fit" / "seed" / "2")
    assert all(np.array_equal(stored.weights[k], x) for k, x in result.model.weights.items())
    with pytest.raises(OptionError, match="my fit is not empty"):
        fit("data.xyz", folder="my fit")


def test_the_results_of_a_shared_calculator_are_not_taken_for_labels():
    cells, shared = labelled_cells(6, sizes=[1]), EMT()
    for atoms in cells:
        atoms.calc = shared
        atoms.get_forces()
    with pytest.raises(DataError, match="calculator of structure 0 holds no results for it"):
        fit(cells)


def test_a_size_sets_the_width_of_the_model(here):
    fit(labelled_cells(), size="small", settings={"fit.maxiter": 1}, folder="small")
    assert "n_rad_max: 8" in (here / "small" / "input.yaml").read_text()
    with pytest.raises(InputError, match="Did you mean 'large'"):
        fit(labelled_cells(), size="larg")

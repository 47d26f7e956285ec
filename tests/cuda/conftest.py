import pytest
from support.cuda import stand_in_environment


@pytest.fixture
def stand_in(monkeypatch):
    """The CUDA engine runs on the stand-ins during this test, also in child processes."""
    import support.lammps

    for name, value in stand_in_environment().items():
        monkeypatch.setenv(name, value)
        monkeypatch.setitem(support.lammps.ENVIRONMENT, name, value)

"""Small, valid runtime files that ask for gigabytes or for hours."""

import numpy as np
import pytest

from tensorpotential.errors import ModelError, StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.structure import Structure
from tensorpotential.model.formats.runtime_file import pack

ONE, VECTORS = 0, 1  # the first nodes of every draft


class Draft:
    """Runs all nodes in one stage. It goes around the passes, which would simplify it."""

    def __init__(self, cutoff=3.0):
        self.arrays, self.nodes = {}, []
        self.outputs = {"energy": ONE, "bond_gradient": VECTORS}
        self.entries = dict(elements=["H"], cutoffs=self.array([cutoff]), precision="float64")
        self.add("EnergyWeights", [], "atom", 1, 1)
        self.add("BondVectors", [], "bond", 3, 1)

    def array(self, values):
        self.arrays[name := str(len(self.arrays))] = np.asarray(values)
        return name

    def add(self, op, inputs, domain, *shape, **settings):
        node = dict(op=op, inputs=inputs, domain=domain, shape=shape, double=True)
        self.nodes.append(node | settings)
        return len(self.nodes) - 1

    def window(self, x, channels):
        domain, rows = self.nodes[x]["domain"], self.nodes[x]["shape"][0]
        return self.add("Window", [x], domain, rows, channels, source=0, target=0, count=1)

    def table(self, terms, columns):
        indices = np.zeros((terms, columns), np.int32)
        return dict(indices=self.array(indices), factors=self.array(np.arange(1.0, terms + 1)))

    def load(self):
        phases = [
            [k for k, node in enumerate(self.nodes) if node["domain"] == domain]
            for domain in ("atom", "bond")
        ]
        description = dict(nodes=self.nodes, stages=[phases], outputs=self.outputs) | self.entries
        return NativeExecutor(pack(description, self.arrays, "1"), "float64", 1)


def a_wide_bond_value(d, n):
    d.outputs["bond_gradient"] = d.window(d.window(VECTORS, n), 1)


def a_large_stored_value(d, n):
    d.outputs["further"] = d.add("Mix", [d.window(ONE, n)], "atom", 4, n, table=d.table(1, 2))


def long_tables_on_bonds(d, n):
    x, table = d.window(VECTORS, 4096), d.table(1000, 2)
    for _ in range(n):
        x = d.add("Mix", [x], "bond", 3, 4096, table=table)
    d.outputs["bond_gradient"] = d.window(x, 1)


def one_array_named_often(d, n):
    name = d.array(np.ones((256, 256)))
    for _ in range(n):
        d.add("Constant", [], "weight", 256, 256, value=name)


def one_matrix_with_many_factors(d, n):
    matrix = d.add("Constant", [], "weight", 1, 1, 256, 256, value=d.array(np.eye(256)[None, None]))
    inputs, settings = [d.window(ONE, 256), matrix], dict(table=d.table(n, 3), transposed=False)
    d.outputs["further"] = d.add("Linear", inputs, "atom", 1, 256, **settings)


def a_sum_of_many_rows(d, n):
    tall = d.add("Mix", [ONE], "atom", 10_000, 1, table=d.table(1, 2))
    d.outputs["further"] = d.add("Add", [tall] * n, "atom", 10_000, 1)


def spare_adjoints_of_a_tall_value(d, n):
    tall, one = (d.add("Mix", [VECTORS], "bond", k, 1, table=d.table(1, 2)) for k in (10_000, 1))
    feature = d.add("Constant", [], "weight", 1, 1, 1, value=d.array(np.ones((1, 1, 1))))
    settings = dict(rows=d.array(np.zeros((1, 3), np.int32)), result="angular")
    for _ in range(n):
        adjoint = d.add("Aggregate", [ONE, tall, feature], "bond", 1, 1, **settings)
        one = d.add("Add", [one, adjoint], "bond", 1, 1)
    d.outputs["bond_gradient"] = d.add("Mix", [one], "bond", 3, 1, table=d.table(1, 2))


def one_table_fused_often(d, n):
    y = d.add("Harmonics", [VECTORS], "bond", 1, 1, lmax=0, dx=0, dy=0, dz=0)
    d.add("Add", [d.add("Couple", [y, y], "bond", 1, 1, table=d.table(1000, 3))] * n, "bond", 1, 1)


def many_values_at_a_time(d, n):
    d.outputs["energy"] = d.add("Add", [d.window(ONE, 1) for _ in range(n)], "atom", 1, 1)


def many_nodes(d, n):
    d.nodes += d.nodes[:1] * n


def many_stages(d, n):
    d.entries["stages"] = [[[ONE], [VECTORS]], *[[]] * n]


def many_outputs(d, n):
    d.outputs |= dict.fromkeys(map(str, range(n)), ONE)


def much_json(d, n):
    d.entries["notes"] = [0] * n


@pytest.mark.parametrize(
    "grow, too_many, limit",
    [
        (a_wide_bond_value, 1 << 18, "512 MiB of scratch"),
        (a_large_stored_value, 1 << 20, "16 MiB for each atom"),
        (long_tables_on_bonds, 100, "20000000000 multiply-adds"),
        (one_array_named_often, 1000, "256 MiB beyond"),
        (one_matrix_with_many_factors, 1000, "256 MiB beyond"),
        (a_sum_of_many_rows, 2000, "256 MiB beyond"),
        (spare_adjoints_of_a_tall_value, 2000, "256 MiB beyond"),
        (one_table_fused_often, 10_000, "256 MiB beyond"),
        (many_values_at_a_time, 1000, "1000 values at a time"),
        (many_nodes, 30_000, "30000 nodes"),
        (many_stages, 100, "100 stages"),
        (many_outputs, 20, "16 outputs"),
        (much_json, 1_000_000, "1000000 values in its JSON"),
    ],
)
def test_a_tenth_loads_and_the_whole_is_refused(grow, too_many, limit):
    grow(modest := Draft(), too_many // 10)
    modest.load()
    grow(excessive := Draft(), too_many)
    with pytest.raises(ModelError, match=f"needs more than {limit}.*the runtime's limit"):
        excessive.load()


def test_a_cutoff_far_below_the_skin_does_not_admit_a_tiny_cell():
    cell = Structure(np.ones(1, int), np.zeros((1, 3)), 1e-5 * np.eye(3), np.ones(3, bool))
    with pytest.raises(StructureError, match="the cell is so small"):
        Draft(cutoff=1e-6).load().compute(cell, np.zeros(1, int), Detail.ENERGY)

"""The report of a fit shows the right numbers, and warns of holes only where there are some."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from ase import Atoms, units
from support import MO_FS, calculator, model, random_crystal, structure_of

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.data.frame import Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.predictor import Predictor
from tensorpotential.training.output.histograms import write_histograms
from tensorpotential.validation import dimers
from tensorpotential.validation.comparison import Comparison, Predicted, Residuals
from tensorpotential.validation.dimers import find_hole
from tensorpotential.validation.physics.assessment import Assessment, assess
from tensorpotential.validation.report import dimer_section, learning_curves, parity, write_report

ODD = '_<script>alert("$x^{$")</script> & 钼'
R = np.linspace(6, 0.1, 591)


class Page(HTMLParser):
    """The rows of each table by its id, the tags, and the text."""

    def __init__(self, path):
        super().__init__()
        self.tables, self.tags, self.text, self.within = {}, [], "", set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.within.add(tag)
        if tag == "table":
            self.rows = self.tables[dict(attributes)["id"]] = []
        elif "tbody" in self.within and tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self.within.discard(tag)

    def handle_data(self, data):
        self.text += data
        if "tbody" in self.within:
            self.rows[-1].append(data)


def comparison(name, count, seed, total=None):
    """Cells of several sizes and compositions, with huge energies and gaps in the labels."""
    rng, frames, predictions = np.random.default_rng(seed), [], []
    for k in range(count):
        atoms = random_crystal(rng, ["Mo", "W"], cells=(2, 1, 1 + k % 3))
        energy = -400.0 * atoms.numbers.sum() + rng.normal()
        forces, stress = rng.normal(size=(len(atoms), 3)), rng.normal(0, 0.1, 6)
        labels = dict(energy=energy, forces=forces, stress=stress)
        labels = {key: x for gap, (key, x) in enumerate(labels.items()) if k % 7 != gap}
        kind = [ODD, "bulk", None][k % 3]
        frame = Frame(structure_of(atoms), f"{name} {ODD}.xyz", 100 + k, **labels)
        frames.append(replace(frame, name=f"{name}-{k}", config_type=kind))
        stress = None if k % 5 == 0 else stress + rng.normal(0, 0.01, 6)
        forces = forces + rng.normal(0, 0.1, forces.shape)
        predictions.append(Predicted(energy + rng.normal(0, 0.05), forces, stress))
    return Comparison(name, frames, predictions, total or count)


def differences(cases):
    return [
        [1e3 * (p.energy - f.energy) / len(p.forces) for f, p in cases if f.energy is not None],
        [x for f, p in cases if f.forces is not None for x in (p.forces - f.forces).flat],
        [
            x / units.GPa
            for f, p in cases
            if f.stress is not None and p.stress is not None
            for x in p.stress - f.stress
        ],
    ]


def assert_errors(cells, cases):
    pairs = [(np.abs(x).mean(), np.sqrt(np.square(x).mean())) for x in differences(cases)]
    assert [float(cell) for cell in cells] == [float(f"{x:.3g}") for x in np.ravel(pairs)]


SETS = [comparison("train", 40, 1, total=25_000), comparison("test", 24, 2)]
CASES = {one.name: list(zip(one.frames, one.predictions, strict=True)) for one in SETS}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    epochs = [*range(3000), *range(2000, 4000)]
    curves = {
        "train": [{"epoch": k, "total_loss/train": 1 / (k + 1), "mae/depa": 0.1} for k in epochs],
        "validation": [{"epoch": 1, "total_loss/test": 0.5, "mae/f_comp": np.nan}, {}],
        "test": [],
    }
    facts, shortest = {ODD: ODD, "File": "caf\udce9.xyz"}, {("Mo", "Mo"): 2.0}
    physics = assess(TPCalculator(MO_FS), {}, shortest, None)
    return path, write_report(path, ["Mo"], SETS, curves, facts, physics, 3456)


def test_the_summary_has_the_errors_of_each_set(report):
    page = Page(report[0])
    assert [row[:2] for row in page.tables["errors"]] == [["train", "40 of 25,000"], ["test", "24"]]
    for name, _, *cells in page.tables["errors"]:
        assert_errors(cells, CASES[name])
    assert page.text.count("random sample") == 1
    assert "from the 34 of 40 structures" in page.text and "epoch 3456" in page.text


def test_errors_by_type(report):
    rows = Page(report[0]).tables["types"]
    assert len(rows) == 6
    for kind, name, count, *cells in rows:
        cases = [case for case in CASES[name] if (case[0].config_type or "(no type)") == kind]
        assert int(count) == len(cases)
        assert_errors(cells, cases)


@pytest.mark.parametrize("column, name", list(enumerate(["energy", "forces", "stress"])))
def test_the_worst_structures(report, column, name):
    errors = [
        (np.sqrt(np.square(x).mean()), case[0])
        for case in CASES["train"] + CASES["test"]
        if (x := differences([case])[column])
    ]
    errors.sort(key=lambda entry: -entry[0])
    rows = Page(report[0]).tables[f"worst-{name}"]
    assert [(row[0], int(row[1]), float(row[2 + column]), row[-1]) for row in rows] == [
        (frame.source, frame.index, float(f"{error:.3g}"), frame.name)
        for error, frame in errors[:10]
    ]


def test_the_page_stands_alone_and_text_stays_text(report):
    page = Page(report[0])
    assert page.tables["facts"][0] == [ODD, ODD]
    assert "script" not in {tag for tag, _ in page.tags}
    addresses = [x[key] for _, x in page.tags for key in ("src", "href") if key in x]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    titles = [x["alt"] for tag, x in page.tags if tag == "img"]
    assert titles == ["Loss", "Energy", "Energy", "Forces", "Stress", "Mo–Mo"]
    assert report[0].stat().st_size < 1e6 and os.listdir(report[0].parent) == ["report.html"]


def test_the_warning_gives_the_barrier_that_the_calculator_has(report):
    (warning,) = report[1]
    calc, distances = TPCalculator(load_model(MO_FS)), np.arange(1.5, 2.0, 0.005)
    pairs = (Atoms("Mo2", [[0, 0, 0], [r, 0, 0]]) for r in [*distances, 9])
    with pytest.warns(UserWarning, match="Mo-Mo"):  # they are shorter than any in its data
        *energies, apart = map(calc.get_potential_energy, pairs)
    height, place = map(float, re.search(r"barrier of (\S+) eV at (\S+) Å", warning).groups())
    assert height == pytest.approx(max(energies) - apart, abs=0.02)
    assert place == pytest.approx(distances[np.argmax(energies)], abs=0.02)
    assert "zbl_cutoff" in warning and warning.replace("`", "") in Page(report[0]).text


def test_a_diverged_prediction_is_not_hidden(here):
    test = SETS[1]
    predictions = list(test.predictions)
    predictions[3] = Predicted(np.nan, predictions[3].forces * np.inf, None)
    sets = [replace(test, predictions=predictions)]
    with matplotlib.rc_context({"text.usetex": True}):  # a user's setting, to be left alone
        before = dict(matplotlib.rcParams.copy())
        assert (
            write_report(
                here / "r.html", ["Mo"], sets, {}, {}, Assessment([], [], 0, [], True), None
            )
            == []
        )
        assert dict(matplotlib.rcParams.copy()) == before
    page = Page(here / "r.html")
    assert page.tables["errors"][0][2:6] == ["nan", "nan", "inf", "inf"]
    assert page.tables["worst-energy"][0][-1] == "test-3" and "Not drawn: 1 " in page.text


def test_parity_shows_neither_composition_nor_fewer_outliers():
    energies = [f.energy / f.atom_count for f in SETS[0].frames if f.energy is not None]
    assert (
        np.ptp(energies)
        > 1000
        > 2
        > np.ptp(energies - parity.energy_baseline([Residuals(SETS[0])]))
    )
    cloud = np.random.default_rng(0).normal(size=(2, 200_000))
    cloud[:, 777] = 9, -9
    drawn = parity.thinned(cloud, -10, 10)
    assert drawn.shape[1] < 20_000 and [9, -9] in drawn.T.tolist()


def test_a_restart_supersedes_the_epochs_that_it_repeats():
    epochs = np.array([0, 1, 2, 3, 2, 3, 3, 4.0])
    assert np.flatnonzero(learning_curves.superseded(epochs)).tolist() == [2, 3, 5]


def morse(depth, length, width=1.5):
    return depth * ((1 - np.exp(-width * (R - length))) ** 2 - 1)


def turning_over(curve, distance):
    """Mirrored downwards from this distance inwards."""
    return np.where(R < distance, 2 * np.interp(distance, R[::-1], curve[::-1]) - curve, curve)


@pytest.mark.parametrize(
    "energies, shortest, covalent",
    [
        (morse(4, 2.5), 2.0, 3.0),
        (morse(9.8, 1.1, 2.7), 2.6, 1.42),  # N₂, in data of nitrides
        (morse(4, 2.5) + 0.7 * np.sin(40 * R) * (R < 2.2), 2.2, 3.0),
        (morse(4, 2.5) - 3 * np.exp(-(((R - 4) / 0.2) ** 2)), 2.0, 3.0),  # the data's own well
    ],
)
def test_sound_curves_have_no_hole(energies, shortest, covalent):
    assert find_hole(R, energies, shortest, covalent) is None


@pytest.mark.parametrize("distance, is_dangerous", [(1.9, True), (1.7, True), (1.5, False)])
@pytest.mark.parametrize("shortest", [2.8, 2.0, 1.85])
def test_the_barrier_is_measured_from_the_well(distance, is_dangerous, shortest):
    hole = find_hole(R, turning_over(morse(4, 2.5), distance), shortest, 3.0)
    assert hole.distance == pytest.approx(distance)
    assert hole.barrier == pytest.approx(4 * (1 - np.exp(1.5 * (2.5 - distance))) ** 2, rel=1e-3)
    assert hole.is_dangerous == is_dangerous


@pytest.mark.parametrize(
    "energies, words",
    [
        (-20 / R**2, "with no barrier, the energy falls"),
        (morse(60, 1.8, 4), "with no barrier, the energy falls"),  # too deep for a bond
        (2 * np.exp(-(R**2)), "repulsion reaches only 1.98 eV"),
        (0 * R, "do not repel"),
        (np.where(R < 1.9, np.nan, morse(4, 2.5)), "overflows"),
        (np.nan * R, "overflows"),
    ],
)
def test_other_ways_to_collapse(energies, words):
    dimer = dimers.Dimer(("Mo", "Mo"), 2.4, R, energies, find_hole(R, energies, 2.4, 3.0))
    (warning,) = dimer_section.warnings_about([dimer], 1)
    assert words in warning and words in dimer_section.section([dimer], 1).source


def test_core_repulsion_gives_no_warning_and_the_curves_are_the_models():
    shortest = {("Fe", "Fe"): 2.0, ("Fe", "O"): 1.6, ("H", "O"): 0.9}
    found = dimers.scan_dimers(Predictor(model("pair_cutoffs_zbl"), "native", exact=True), shortest)
    assert len(found) == 3 and dimer_section.warnings_about(found, 3) == []
    calc = calculator("pair_cutoffs_zbl", exact=True)
    for dimer in found:
        *energies, apart = (
            calc.get_potential_energy(Atoms(dimer.pair, [[0, 0, 0], [0, 0, r]]))
            for r in [*dimer.distances[::20], 20]
        )
        assert dimer.energies[::20] == pytest.approx(np.subtract(energies, apart), abs=1e-7)


def test_an_overflow_ends_the_curve(monkeypatch):
    predict = Predictor.predict

    def overflowing(self, structure, detail):
        if structure.positions[1::2, 1].min() < 1.8:
            raise StructureError("overflow")
        return predict(self, structure, detail)

    monkeypatch.setattr(Predictor, "predict", overflowing)
    (dimer,) = dimers.scan_dimers(
        Predictor(load_model(MO_FS), "native", exact=True), {("Mo", "Mo"): 2.0}
    )
    assert (np.isnan(dimer.energies) == (dimer.distances < 1.8)).all()
    assert dimer.is_dangerous and dimer.hole.fall == np.inf


def test_the_report_says_how_many_pairs_were_not_checked(monkeypatch):
    monkeypatch.setattr(dimers, "_SECONDS", 0)
    monkeypatch.setattr(dimer_section, "_MOST_DRAWN", 2)
    large = model("omat_2layer")
    shortest = {(a, b): 2.0 for a in large.elements for b in large.elements if a <= b}
    found = dimers.scan_dimers(Predictor(large, "native", exact=True), shortest)
    warnings = dimer_section.warnings_about(found, len(shortest))
    assert len(warnings) <= 7 and f"only {len(found)} of 4,005 pairs" in warnings[-1]
    section = dimer_section.section(found, len(shortest)).source
    assert section.count("<figure") == section.count('<figure class="hole"') == 2


def test_histograms_of_the_labels_that_there_are(here):
    write_histograms(here, {"train": SETS[0].frames, "test": SETS[1].frames, "validation": []})
    assert sorted(os.listdir()) == ["energy_corrected_per_atom.png", "forces.png", "stress.png"]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in here.iterdir())
    write_histograms(here, {"train": [Frame(SETS[0].frames[0].structure, "a", 0, energy=-34e3)]})
    assert os.listdir() == ["energy_corrected_per_atom.png"]


@pytest.mark.slow
def test_a_browser_shows_every_figure_on_a_phone(report, here):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    probe = """<script>onload = () => {
        document.body.style.width = "360px";
        const shown = [...document.images].filter(x => x.naturalWidth > 0 && x.width > 250);
        document.title = `${shown.length} figures in ${document.body.scrollWidth} pixels`;
    }</script>"""
    (here / "probed.html").write_bytes(report[0].read_bytes() + probe.encode())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom window-size=500,800"
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # it does not start as root otherwise
        flags += " no-sandbox"
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={here / 'p'}"]
    result = subprocess.run(
        [*command, (here / "probed.html").as_uri()], capture_output=True, timeout=120
    )
    assert re.findall(rb"<title>(.*?)</title>", result.stdout) == [b"6 figures in 360 pixels"]

"""input.yaml: what is accepted, and how the rest is refused."""

import pytest
from support import ROOT

from tensorpotential.cli.gracemaker import main
from tensorpotential.training.input.reading import read_input

INPUTS = sorted((ROOT / "tests" / "training" / "inputs").glob("*.yaml"))
WIZARD = INPUTS[0]


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_users_inputs_are_valid_without_their_data_or_models(path, here, capsys):
    assert main([str(path), "--check"]) == 0
    assert " W - " not in capsys.readouterr().err
    assert not list(here.iterdir())


def test_older_spellings_mean_what_their_users_meant():
    fit = read_input(INPUTS[4]).fit
    assert fit.schedule[1].minimum_learning_rate == pytest.approx(6.6667e-5, rel=1e-4)
    kind, params = read_input(INPUTS[5]).fit.schedule
    assert (kind, params.reduction_factor, params.minimum_learning_rate) == (
        "reduce_on_plateau",
        0.9,
        5e-5,
    )
    assert read_input(WIZARD, ["potential.weighting.DEup=3"]).fit.weighting.DEup == 3
    assert read_input(INPUTS[3]).potential.param_dtype == "float64"
    assert read_input(WIZARD, ["potential.scale=1"]).potential.scale is not True


def test_a_file_as_people_save_it_is_the_same(here):
    text = WIZARD.read_text().replace("0.006", "6e-3").replace("scale: True", "scale: yes")
    (here / "é input.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", " \r\n").encode())
    saved, clean = read_input(here / "é input.yaml"), read_input(WIZARD)
    assert saved.fit.adam == clean.fit.adam
    assert saved.model_dump(exclude={"fit": {"opt_params"}}) == clean.model_dump(
        exclude={"fit": {"opt_params"}}
    )
    assert read_input(WIZARD, ["potential.elements=[N, No, Y]"]).potential.elements == (
        "N",
        "No",
        "Y",
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_in_utf_16_is_refused_with_the_cure(encoding, here, capsys):
    (here / "input.yaml").write_text(WIZARD.read_text(), encoding)
    assert main(["--check"]) == 1
    error = capsys.readouterr().err
    assert error.startswith("error: input.yaml: ") and "save it as utf-8" in error.lower()


def test_a_byte_of_another_encoding_does_no_harm_in_a_comment(here):
    (here / "input.yaml").write_bytes("# in Å\n".encode("latin-1") + WIZARD.read_bytes())
    assert read_input(here / "input.yaml") == read_input(WIZARD)


def test_yes_no_and_exponents_mean_the_same_among_a_presets_arguments():
    preset = [
        "potential.preset=GRACE_1LAYER",
        "potential.kwargs={mlp_radial: no, zbl_cutoff: {NO: 1e0}}",
    ]
    settings = read_input(WIZARD, [*preset, "fit.maxiter=1e3", "data.filename=1e3"])
    assert settings.potential.kwargs == {"mlp_radial": False, "zbl_cutoff": {"NO": 1.0}}
    assert (settings.fit.maxiter, settings.data.filename) == (1000, ("1e3",))


def test_none_is_no_value_and_a_whole_number_may_have_an_exponent():
    typed = ["potential.preset=FS", "potential.kwargs={max_order: 2e0, Lmax: [None, 0]}"]
    typed += ["data={filename: a, test_filename: None}", "fit.opt_params={weight_decay: None}"]
    settings = read_input(WIZARD, typed)
    assert settings.potential.kwargs == {"max_order": 2, "Lmax": [None, 0]}
    assert settings.data.test_filename is None and settings.fit.adam.weight_decay == 0


def test_a_leading_zero_is_not_octal_and_a_key_may_be_repeated_with_its_value(here):
    text = WIZARD.read_text().replace("seed: 1", "seed: 010\ncutoff: 6")
    (here / "input.yaml").write_text(text)
    settings = read_input(here / "input.yaml", ["fit.batch_size=08", "data.filename=007"])
    assert (settings.seed, settings.cutoff, settings.fit.batch_size) == (10, 6, 8)
    assert settings.data.filename == ("007",)


def test_set_changes_its_key_alone_also_in_a_section_that_is_absent(here):
    path = here / "input.yaml"
    path.write_text("data: {filename: a}\npotential: {filename: b}\nfit: {energy_loss_weight: 3}")
    plain = read_input(path).fit
    fit = read_input(path, ["fit.opt_params.clipnorm=1"]).fit
    assert fit.adam.model_dump() == plain.adam.model_dump() | {"clipnorm": 1}
    fit = read_input(path, ["fit.opt_params.maxls=5", "fit.optimizer=L-BFGS-B"]).fit
    assert (fit.scipy.maxls, fit.scipy.maxcor) == (5, 200)
    loss = read_input(path, ["fit.loss.stress.weight=2", "fit.forces_loss_weight=7"]).fit.loss
    assert [term.weight for term in loss.terms.values()] == [3, 7, 2]
    assert read_input(path, ["fit.weighting.DEup=null"]).fit.weighting is None


def test_set_reaches_any_key():
    changes = ["fit.maxiter=3", "fit.loss.virial.weight=1e-2", "data.filename=[a b.xyz, c]"]
    settings = read_input(WIZARD, [*changes, "fit.loss.stress=null", "potential.kwargs.lmax=2"])
    assert list(settings.fit.full_loss.terms) == ["energy", "forces", "virial"]
    assert settings.fit.loss.virial.weight == 0.01
    assert settings.data.filename == ("a b.xyz", "c")
    assert settings.potential.kwargs["lmax"] == 2
    assert (settings.fit.maxiter, settings.fit.target_total_updates) == (3, None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "batch_size: 12",
            "batchsize: 12",
            "line 40: fit.batchsize: unknown key. Did you mean 'batch_size'?",
        ),
        ("cutoff: 6.0", "cutoff: 600", "line 3: cutoff: it cannot be 600"),
        ("cutoff: 6.0", "cutof: 6.0", "Did you mean 'cutoff'?"),
        ("cutoff: 6.0", "cutoff: n/a", "line 3: cutoff: a new model needs one"),
        (
            "clipnorm",
            "clip_norm",
            "fit.opt_params.clip_norm: unknown key. Did you mean 'clipnorm'?",
        ),
        ("clipnorm: 1.0", "clipnorm: 1, clipvalue: 1", "not both"),
        ("n_mlp_dens", "n_mlp_den", "Did you mean 'n_mlp_dens'?"),
        ("1LAYER_latest", "1LAYER_lates", "Did you mean 'GRACE_1LAYER_latest'?"),
        ("GRACE_1LAYER_latest", "TENSOR_1L", "not supported"),
        ("  preset: GRACE_1LAYER_latest\n", "", "potential.preset is missing"),
        ("batch_size: 12", "minutes: 12:00:00", "12 hours are 720 minutes"),
        ("batch_size: 12", "minutes: 1:30.5", "fit.minutes: it cannot be '1:30.5'"),
        ("clipnorm: 1.0", "clipnorm: 0,015", "0,015 has a decimal comma"),
        ("scale: True", "scale: True\n  scale: 1", "'scale' is given twice"),
        ("{lmax: 4,", "{constant_out_scale: 2, lmax: 4,", "give it or scale, not both"),
        ("scale: True", "lora: {all: {rang: 4}}", "potential.lora"),
        ("jit_compile: True", "learning_rate: 0.1", "Move it to fit.opt_params"),
        ("scale: True", "scale: -2", "potential.scale: it cannot be -2"),
        ("jit_compile: True", "compute_function: ComputeEnergy", "not supported"),
        ("weight: 40,", "weight: 40, compute_norm: true,", "forces.compute_norm: not supported"),
        ("weight: 40,", "", "fit.loss.forces.weight: this key is missing"),
        ("optimizer: Adam", "optimizer: adam", "Did you mean Adam?"),
        ("optimizer: Adam", "optimizer: BFGS", "opt_params.learning_rate: unknown key"),
        ("jit_compile: True", "learning_rate_reduction: {patience: 1}", "not both"),
        ("reference_energy: 0", "reference_energy: {cu: 1}", "Did you mean Cu?"),
        ("test_size: 0.1", "test_size: 2.5", "a fraction below 1, or a whole number"),
        ("batch_size: 12", "batch_size: 1e30", "line 40: fit.batch_size: it cannot be 1e+30"),
        ("weight: 40", "weight: -1", "line 20: fit.loss.forces.weight: it cannot be -1"),
        ("cual_md", "~nobody-here", "give the full path"),
        ("{lmax: 4,", "{lmax: 400,", "12"),
        ("{lmax: 4,", "{dense_nbr: flase, lmax: 4,", "dense_nbr cannot be 'flase'"),
        ("seed: 1", "seed: 1\nseed: 2", "line 3: 'seed' is given twice"),
        ("  test_size", "\ttest_size", "indent with spaces"),
    ],
)
def test_a_wrong_key_stops_the_run_before_any_work(old, new, message, here, capsys):
    assert old in WIZARD.read_text()
    (here / "input.yaml").write_text(WIZARD.read_text().replace(old, new, 1))
    assert main([]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in here.iterdir()] == ["input.yaml"]


def test_a_key_that_does_not_apply_is_named(capsys):
    assert main([str(INPUTS[2]), "--check", "--set", "fit.scheduler=cosine_decay"]) == 0
    assert "fit.scheduler has no effect with BFGS" in capsys.readouterr().err


def test_check_model_counts_the_weights_of_89_elements(capsys):
    assert main([str(INPUTS[-1]), "-cm"]) == 0
    assert "for 89 elements" in capsys.readouterr().err

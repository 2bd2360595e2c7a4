import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxswitch as js
from experiments.audits.families import FAMILIES
from jaxswitch.core.runtime import compilation
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.data.design import Design
from jaxswitch.data.table import ArraysTable, FrameTable
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.estimation.parameters import estimated
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.studies.drawn import DrawnTable
from jaxswitch.studies.files import study_arguments
from jaxswitch.studies.folder import Folder
from jaxswitch.studies.generator import Generator
from jaxswitch.studies.statistics import TESTS, _tested
from tests.support import STORED, slow_if

LINEAR, SHARP = js.Model("y ~ 1"), js.Model("y ~ 1", js.Threshold(z="z", at=0.0))
NULL = js.DGP(LINEAR, {"Intercept": 1, "sigma2": 4}, 32, series={"z": "normal"}, name="null")
SHIFT = js.DGP(SHARP, {"Intercept[0]": 1, "Intercept[1]": [2, 3], "sigma2": 4}, 32, name="shift")
STATISTICS = {"F": partial(js.f_test, SHARP), "fit": LINEAR}
TOML = """
reps = 300
[models.linear]
formula = "y ~ 1"
[models.sharp]
formula = "y ~ 1"
mechanism = "threshold"
z = "z"
at = 0
[[designs]]
name = "null"
model = "linear"
length = 32
params = { Intercept = 1, sigma2 = 4 }
series = { z = "normal" }
[statistics]
F = { test = "f", model = "sharp" }
fit = { model = "linear" }
"""


def run(designs=NULL, statistics=STATISTICS, **options):
    return js.study(designs, statistics, **{"reps": 300} | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def large():
    return run([NULL, SHIFT], reps=4000)


@pytest.mark.slow
def test_tables_agree_with_exact_theory(large):
    def close(row, column, exact, error="mc_error"):
        assert abs(row[column] - exact) < 3.5 * row[error] < 0.35 * max(exact, 0.2)

    point = scipy.stats.f.isf(0.05, 1, 30)
    close(large.size().iloc[0], "rate", 0.05)
    close(large.size().iloc[0], "asymptotic_rate", 0.05, "asymptotic_mc_error")
    close(large.critical_values().iloc[0], "critical_value", point)
    above = np.arange(3, 30)
    for gap, (_, row) in zip((1, 2), large.power("null").iterrows()):
        powers = scipy.stats.ncf.sf(point, 1, 30, gap**2 / 4 * above * (32 - above) / 32)
        close(row, "power", powers @ scipy.stats.binom.pmf(above, 32, 0.5))
    estimates = large.estimates().query("design == 0").set_index("statistic")
    assert abs(estimates.bias["fit.sigma2"] + 4 / 32) < 3.5 * estimates.mc_error["fit.sigma2"]
    close(estimates.loc["fit.Intercept"], "coverage", 1 - 2 * scipy.stats.t.sf(1.96, 31), "coverage_mc_error")


def test_plots_draw_each_design(large):
    assert len(large.plot_distribution("F", 1).lines) == 4
    assert len(large.plot_discrepancy("F").lines) == 3
    assert_allclose(
        large.plot_power("Intercept[1]", "null").lines[0].get_ydata().astype(float), large.power("null").power
    )


@pytest.mark.slow
def test_a_replication_depends_only_on_its_seed_design_and_number(large):
    alone = run(SHIFT.designs()[1], reps=150, chunk=37).draws
    among = large.draws.query("design == 2 and replication < 150").reset_index(drop=True)
    assert_frame_equal(alone.drop(columns="design"), among.drop(columns="design"), check_exact=True)
    values = np.concatenate([run(seed=seed).draws.query("statistic == 'F'")[["value", "draw"]] for seed in (1, 2, 3)])
    assert len(np.unique(values)) == values.size


def test_other_parameter_values_compile_nothing(large, monkeypatch):
    run(SHIFT)
    monkeypatch.setattr(compilation, "cached", pytest.fail)
    other = js.DGP(SHARP, {"Intercept[0]": -5, "Intercept[1]": 9, "sigma2": 0.1}, 32, series={"z": "normal(0.1, 2)"})
    assert run(other).size().rate[0] == 1


@pytest.mark.parametrize("name", ["Markov VAR", "duration", "forbidden move", "endogenous", "Markov GJR, t"])
def test_a_design_has_the_parameters_it_was_given(name, x64):
    model, _, truth, _ = FAMILIES[name]
    natural = js.core.natural(Generator(js.DGP(model, truth), 0).recipe.truth)
    columns = dict(zip("yw", np.random.default_rng(0).normal(size=(2, 50))))
    design = Design(model.terms, (), FrameTable(columns), False)
    entries = estimated(design, specification_of(model, design))
    assert {e.name: float(e.read(natural)) for e in entries if e.name in truth} == pytest.approx(truth)


def test_series_and_errors_follow_their_distributions(unoptimised):
    def moments(sample):
        y, x, z = (sample[name] for name in "yxz")
        errors = (y[2:] - 0.5 * y[1:-1] - 2 * jnp.abs(x[:-2])) / 3
        return {
            "mean": errors.mean(),
            "variance": (errors**2).mean(),
            "skew": (errors**3).mean(),
            "z": (z[1:] * z[:-1]).mean(),
            "x": x.mean(),
        }

    model, params = js.Model("y ~ 0 + lag(y, 1) + lag(abs(x), 2)"), {"lag(y, 1)": 0.5, "lag(abs(x), 2)": 2, "sigma2": 9}
    design = js.DGP(model, params, 50, series={"z": "ar(0.6)", "x": "uniform(-1, 3)"}, errors=["chi2(8)", "garch"])
    found = run(design, {"m": moments}, reps=1000).estimates()
    expected = found.statistic.map({"m.mean": 0, "m.variance": 1, "m.skew": 1, "m.z": 0.6, "m.x": 1}).astype(float)
    expected[(found.statistic == "m.skew") & (found.errors == "garch")] = 0
    assert ((found["mean"] - expected).abs() < 4 * found.mc_error).all()


def test_samples_that_cannot_be_fitted_are_counted(unoptimised):
    rare = js.DGP(js.Model("y ~ 1", family="poisson"), {"Intercept": [-3, -30]}, 32)
    study = run(rare, {"fit": LINEAR, "any": lambda sample: sample["y"].any()}, reps=60)
    found = study.estimates().set_index(["design", "statistic"])
    assert found.failed[0, "fit.Intercept"] == round(60 * (1 - found["mean"][0, "any"])) > 0
    assert found.failed[1, "fit"] == 60


@pytest.mark.parametrize(
    ("formula", "z", "error_ar"),
    [
        ("y ~ 1", "z", 0),
        ("diff(y) ~ lags(diff(y), 2) + lag(log(x), 1) + time", "lag(y, 2)", 0),
        ("y + x ~ 0 + lag(y, 1) + lag(x, 3) + I(z > 0)", "time", 0),
        ("y ~ lag(z, 2)", "lag(x, 3)", 2),
    ],
)
def test_columns_made_on_the_device_equal_those_made_on_the_host(formula, z, error_ar, unoptimised):
    data = Generator(js.DGP(LINEAR, NULL.params, 40, series={"x": "uniform", "z": "normal"}), 0).block(0)
    models = [js.Model(formula, js.Threshold(z=z)), js.Model(formula.split("~")[0] + "~ 1", error_ar=error_ar)]
    tables = DrawnTable(data, 0, 5), ArraysTable({name: values.fetch()[:5] for name, values in data.items()})
    found, expected = (
        (p.block, p.feedback, p.counts) for p in (Problem(models, shared_design(models, t)) for t in tables)
    )
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(ours.fetch() if isinstance(ours, Resident) else ours, theirs, rtol=1e-13, strict=True)


def test_samples_stay_on_the_device(large, monkeypatch):
    """Any other way to the host raises an error."""
    fetched, fetch = set(), Resident.fetch
    monkeypatch.setattr(Resident, "fetch", lambda self: (fetched.add((values := fetch(self)).dtype), values)[1])
    assert not run(SHIFT).draws.failed.any()
    assert fetched == {np.dtype(bool)}


MARKOV, STAR = js.Model("y ~ lag(y, 1)", js.Markov()), js.Model("y ~ lag(y, 1)", js.Smooth(z="z"))
SETAR, LAGGED = js.Model("y ~ lag(y, 1)", js.Threshold(z="z")), js.Model("y ~ lag(y, 1) + lag(z, 1)")
TVTP = js.Model("y ~ lag(y, 1)", js.Markov(z="z"))
EVERY_TEST = {
    "lr_test": [MARKOV.without_switching(), MARKOV],
    "wald_test": ["Intercept[0] = Intercept[1]", MARKOV],
    "lm_test": [MARKOV, TVTP],
    "cox_test": [MARKOV, SETAR],
    "embedding_test": [MARKOV, SETAR],
    "specification_tests": [MARKOV],
    "davies_test": [SETAR],
    "hansen_test": [SETAR],
    "chan_test": [SETAR],
    "f_test": [SHARP],
    "tsay_test": [SETAR],
    "lst_test": [STAR],
    "transition_test": [STAR],
    "constancy_test": [LAGGED],
    "chp_test": [MARKOV],
    "granger_test": [LAGGED],
}


@pytest.mark.parametrize("name", slow_if(lambda name: name not in ("f_test", "hansen_test"), TESTS))
@pytest.mark.one_in(3)
def test_every_test_gives_a_study_what_it_gives_the_same_samples_as_a_batch(name):
    test = partial(getattr(js, name), *EVERY_TEST[name], **({"cause": "z"} if name == "granger_test" else {}))
    data = Generator(js.DGP(SHARP, SHIFT.designs()[1].params, 60), 0).block(0)
    on_host = ArraysTable({name: values.fetch()[:70] for name, values in data.items()})
    found, expected = (_tested(test, table, 3) for table in (DrawnTable(data, 0, 70), on_host))
    jax.tree.map(partial(assert_allclose, rtol=1e-11), found, expected)  # a sieve is estimated by NumPy on the host


@pytest.mark.parametrize("name", slow_if(bool, TESTS, lambda name: name in ("lm_test", "cox_test", "embedding_test")))
@pytest.mark.one_in(3)
def test_every_test_gives_the_same_under_the_gpus_plan(name, monkeypatch):
    test = partial(getattr(js, name), *EVERY_TEST[name], **({"cause": "z"} if name == "granger_test" else {}))
    data = Generator(js.DGP(SHARP, SHIFT.designs()[1].params, 60), 0).block(0)
    table = ArraysTable({name: values.fetch()[:24] for name, values in data.items()})
    expected = _tested(test, table, 3)
    monkeypatch.setenv("JAXSWITCH_PLAN", "gpu")
    for ours, theirs in zip(*map(jax.tree.leaves, (_tested(test, table, 3), expected)), strict=True):
        # These samples have no Markov regimes, so rounding may lead a search for them to another optimum.
        assert np.isclose(ours, theirs, rtol=1e-2, atol=1e-2, equal_nan=True).mean() >= (
            0.9 if MARKOV in test.args else 1
        )


def test_a_folder_extends_and_refuses_another_study(tmp_path):
    run(reps=100, folder=tmp_path, chunk=64)
    before = contents(tmp_path)
    others = [{"seed": 1}, {"designs": SHIFT}, {"statistics": {"F": partial(js.f_test, SHARP, reps=0), "fit": LINEAR}}]
    for options in others:
        with pytest.raises(js.InputError, match="differs in its"):
            run(folder=tmp_path, **options)
    assert contents(tmp_path) == before
    assert_frame_equal(run(folder=tmp_path).draws, run().draws, check_exact=True)
    assert contents(tmp_path).items() > before.items()
    assert_frame_equal(js.read_study(tmp_path).draws, run().draws)
    assert run(reps=10, folder=tmp_path).size().reps[0] == 10


def test_a_changed_function_and_a_strangers_folder_are_refused(tmp_path):
    run(statistics={"f": lambda sample: sample["y"].mean()}, folder=tmp_path / "a")
    with pytest.raises(js.InputError, match="differs in its statistics"):
        run(statistics={"f": lambda sample: sample["y"].max()}, folder=tmp_path / "a")
    with pytest.raises(js.InputError, match="holds no study"):
        run(folder=tmp_path)
    assert os.listdir(tmp_path) == ["a"]


CUT = 6.63


def rejects(sample):
    return 1.0 * (8 * (sample["y"].mean() - 1) ** 2 > CUT)


@pytest.mark.parametrize("recorded", [True, False], ids=["with digests", "without"])
def test_a_changed_constant_is_a_changed_function(tmp_path, monkeypatch, recorded):
    def rate(**options):
        return run(statistics={"f": rejects}, **options).estimates()["mean"][0]

    rate(reps=1000, folder=tmp_path)
    if not recorded:
        description = json.loads((tmp_path / "study.json").read_text())
        (tmp_path / "study.json").write_text(json.dumps({k: v for k, v in description.items() if k != "code"}))
    assert rate(reps=2000, folder=tmp_path) == pytest.approx(0.01, abs=0.007)
    monkeypatch.setitem(globals(), "CUT", 2.71)
    assert rate(reps=2000) == pytest.approx(0.1, abs=0.02)
    with pytest.raises(js.InputError, match="differs in its custom code"):
        rate(reps=3000, folder=tmp_path)


def test_of_two_studies_that_start_together_one_gets_the_folder(tmp_path, monkeypatch):
    start = Folder.start

    def late(folder, description):
        monkeypatch.setattr(Folder, "start", start)
        run(folder=tmp_path, seed=1, chunk=64)
        start(folder, description)

    monkeypatch.setattr(Folder, "start", late)
    with pytest.raises(js.InputError, match="differs in its seed"):
        run(folder=tmp_path)
    assert_frame_equal(js.read_study(tmp_path).draws, run(seed=1).draws)


def test_a_damaged_or_misplaced_chunk_is_noticed(tmp_path):
    expected = run(folder=tmp_path / "a", reps=64).draws
    run(folder=tmp_path / "b", reps=64, seed=1)
    path, other = (tmp_path / name / "design0-0-64.parquet" for name in "ab")
    whole, noticed = path.read_bytes(), 0
    flips = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(0, len(whole), len(whole) // 60)]
    for content in [other.read_bytes(), whole[:-9], *flips]:
        path.write_bytes(content)
        try:
            assert_frame_equal(js.read_study(path.parent).draws, expected, check_exact=True)
        except js.InputError as error:
            noticed += "is damaged or from another study" in str(error)
    assert noticed > 30


def test_a_full_disk_loses_only_the_chunk_at_hand(tmp_path, monkeypatch):
    def sync(descriptor):
        if len(os.listdir(tmp_path)) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(js.InputError, match=r"No space left.*resumes"):
        patch.setattr(os, "fsync", sync)
        run(folder=tmp_path, chunk=64)
    assert len(os.listdir(tmp_path)) == 3
    assert_frame_equal(run(folder=tmp_path).draws, run().draws, check_exact=True)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
@pytest.mark.exhaustive
def test_the_command_resumes_after_a_signal(tmp_path, name):
    (tmp_path / "size.toml").write_text(TOML)
    # A job in the background ignores Ctrl-C unless it is told otherwise.
    code = "import signal, jaxswitch.cli as cli; signal.signal(signal.SIGINT, signal.default_int_handler); cli.main()"
    command, folder = [sys.executable, "-c", code, "study", tmp_path / "size.toml"], tmp_path / "size.study"
    with subprocess.Popen([*command, "--reps", "1000000", "--chunk", "50"], stderr=subprocess.PIPE) as process:
        while len(list(folder.glob("*.parquet"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    expected = run(reps=3000)
    assert_frame_equal(run(reps=3000, folder=folder).draws, expected.draws, check_exact=True)
    if name == "SIGKILL":
        found = json.loads(subprocess.check_output([*command, "--reps", "3000", "--json"]))
        assert found["size"][0]["rate"] == expected.size().rate[0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_cluster_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim, left = next(iter(client.run(os.getpid).values())), []

        def kill():
            while len(list(tmp_path.glob("*.parquet"))) < 3:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL if os.name == "posix" else signal.SIGTERM)
            left.append(60 - len(list(tmp_path.glob("*.parquet"))))

        threading.Thread(target=kill, daemon=True).start()
        found = run(reps=3000, chunk=50, folder=tmp_path, client=cluster.scheduler_address)

        class Wide(eqx.Module):
            log_scale: float = 0.0

            def log_density(self, y, location):
                return jax.scipy.stats.t.logpdf(y, 5, location, jnp.exp(self.log_scale))

            def draw(self, key, location):
                return location + jnp.exp(self.log_scale) * jax.random.logistic(key)

        design = js.DGP(js.Model("y ~ 1", family=Wide()), {"Intercept": 0, "family.log_scale": 0}, 32)
        statistics = {"f": lambda sample: sample["y"].std(), "fit": design.model}
        own = [run(design, statistics, reps=20, client=each).draws for each in (client, None)]
    assert_frame_equal(*own, check_exact=True)
    assert left[0] > 10
    assert_frame_equal(found.draws, run(reps=3000).draws, check_exact=True)


def test_a_stored_study_of_format_1_opens_and_extends(tmp_path):
    stored = shutil.copytree(STORED / "study-1", tmp_path / "study")
    old = js.read_study(stored)
    assert old.size()[["statistic", "reps"]].to_numpy().tolist() == [["F", 20]]
    assert_frame_equal(run(reps=40, folder=stored).draws.query("replication < 20").reset_index(drop=True), old.draws)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(js.DGP(SHARP, {"Intercept": 0})), "params lacks sigma2"),
        (lambda: run(js.DGP(LINEAR, {"Intercept": 0, "sigma2": 1})), "reads z, which a design lacks"),
        (lambda: run(js.DGP(LINEAR, {"Intercept": 0, "sigma2": -1})), "sigma2 cannot be -1"),
        (lambda: run(js.DGP(LINEAR, {"mean": 0})), "params names 'mean'"),
        (lambda: js.DGP(LINEAR, {}, errors="t(2)"), "errors must be a distribution such as"),
        (lambda: js.DGP(LINEAR, {}, series={"z": "ar(1)"}), "The series z must be a distribution"),
        (lambda: run(js.DGP(LINEAR, {"Intercept": range(1000), "sigma2": range(1, 1001)})), "1,000,000 designs"),
        (lambda: run([NULL, NULL]), "the same"),
        (lambda: run(reps=10**9), "reps must be"),
        (lambda: run(reps=10**7), "would keep 60,000,000 draws"),
        (lambda: run(statistics={"F": js.f_test}), "a test with its models"),
        (lambda: run(statistics={"F": partial(js.f_test, LINEAR)}), "takes the switching model"),
        (lambda: run(statistics={"y": lambda sample: sample["y"]}), "one number"),
        (lambda: run().power("other"), "one of the names 'null'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_studies(call, message):
    with pytest.raises(js.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reps = 300", "reps = ", "Cannot read"),
        ("at = 0", "threshold = 0", r"\[models.sharp\] has the key 'threshold'"),
        ('test = "f"', 'test = "os.system"', "test in .* must be one of"),
        ('test = "f"', 'test = "lr"', "needs the key 'null'"),
        ('model = "sharp"', 'model = "blunt"', r"no \[models.blunt\]"),
    ],
)
def test_bad_files(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(TOML.replace(old, new))
    with pytest.raises(js.InputError, match=message):
        study_arguments(tmp_path / "study.toml")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_estimates_keep_the_numbering_of_a_design_whose_first_regime_is_the_volatile_one():
    model = js.Model("y ~ 1", js.Markov(), variance="switching")
    truth = {
        "Intercept[0]": -0.8,
        "Intercept[1]": 0,
        "sigma2[0]": 9,
        "sigma2[1]": 0.25,
        "p[0->0]": 0.95,
        "p[1->1]": 0.95,
    }
    draws = js.study(js.DGP(model, truth, 300), {"fit": model}, reps=16, progress=False).draws
    assert draws.value[draws.statistic.astype(str).str.endswith("sigma2[0]")].median() == pytest.approx(9, rel=0.3)

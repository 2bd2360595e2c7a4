import json
import os
import subprocess
import sys

import pytest

import jaxswitch as js
from jaxswitch.cli import main
from tests.support import switching_data


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxswitch", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def file(tmp_path):
    switching_data("markov", 21).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def test_fit_prints_hamiltons_estimates(run):
    code, out, err = run("fit", "hamilton_gnp", "growth ~ 1", "--model", "markov", "--error-ar", 4, "--json")
    found = json.loads(out)
    assert (code, err, found["nobs"]) == (0, "", 131)
    assert found["loglike"] == pytest.approx(-181.26339, abs=1e-4)
    assert found["params"]["p[1->1]"] == pytest.approx(0.904, abs=1e-3)


def test_options_mean_what_they_do_in_python(run, file):
    _, out, _ = run(
        "fit", file, "y ~ x", "--model", "threshold", "--z", "z", "--switching", "x", "--variance", "switching"
    )
    model = js.Model("y ~ x", js.Threshold(z="z"), switching=["x"], variance="switching")
    assert out.strip() == model.fit(js.read(file)).summary()


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        (["y ~ x", "--model", "smooth", "--z", "z", "--at", 0], js.Model("y ~ x", js.Smooth(z="z", at=0.0))),
        (["y ~ x; y ~ 1", "--model", "threshold", "--z", "time"], js.Model(["y ~ x", "y ~ 1"], js.Threshold(z="time"))),
        (["y ~ x", "--fixed", "x = 0.3"], js.Model("y ~ x", js.Markov(), fixed={"x": 0.3})),
    ],
    ids=lambda value: str(value[0]) if isinstance(value, list) else "",
)
@pytest.mark.slow
def test_more_options_mean_what_they_do_in_python(run, file, arguments, model):
    assert run("fit", file, *arguments)[1].strip() == model.fit(js.read(file)).summary()


def test_choose_finds_the_niles_break(run):
    found = json.loads(
        run("choose", "nile", "flow ~ 1", "--model", "threshold", "--z", "time", "--k", "1-3,9", "--json")[1]
    )
    assert [row["k"] for row in found["ranking"]] == [2, 3, 1]
    assert list(found["skipped"]) == ["k=9"]
    found = json.loads(run("fit", "nile", "flow ~ 1", "--model", "threshold", "--z", "time", "--json")[1])
    assert found["breaks"] == ["1898-01-01"]


@pytest.mark.slow
def test_compare_prints_strict_json(run, file):
    code, out, _ = run("compare", file, "y ~ x", "--reps", 39, "--json")
    found = json.loads(out, parse_constant=pytest.fail)
    assert (code, found["verdict"]) == (0, "markov")
    assert [test["pvalue"] for test in found["tests"]] == js.compare(
        "y ~ x", js.read(file), reps=39
    ).tests.pvalue.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ w"], "no column 'w'"),
        (["y ~ x", "--model", "star"], "--model must be"),
        (["y ~ x", "--k", 0], "k must be"),
    ],
)
def test_bad_input_is_one_line(run, file, arguments, message):
    code, out, err = run("fit", file, *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(file):
    import termios

    reader, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "jaxswitch", "compare", file, "y ~ x", "--reps", "39", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"draw/s" in os.read(reader, 4096)
    assert json.loads(done.stdout)["verdict"] == "markov"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (["--null", "independent"], lambda d: js.lr_test(model(js.Independent()), model(js.Markov()), d, reps=19)),
        (
            ["--test", "lm", "--null", "markov", "--model", "markov(z)", "--z", "z", "--cov", "hac"],
            lambda d: js.lm_test(model(js.Markov()), model(js.Markov(z="z")), d, cov="hac", reps=19),
        ),
        (["--k", 3, "--null-k", 2], lambda d: js.lr_test(model(js.Markov()), model(js.Markov(3)), d, reps=19)),
        (
            ["--test", "wald", "--restriction", "x[0] = x[1]"],
            lambda d: js.wald_test("x[0] = x[1]", model(js.Markov()), d, reps=19),
        ),
        (
            ["--test", "hansen", "--z", "z", "--over", "exp"],
            lambda d: js.hansen_test(model(js.Threshold(z="z")), d, over="exp", reps=19),
        ),
    ],
)
def test_tests_equal_those_in_python(run, file, arguments, call):
    code, out, _ = run("test", file, "y ~ x", "--reps", 19, "--json", *arguments)
    found, expected = json.loads(out, parse_constant=pytest.fail), call(js.read(file))
    assert code == 0
    assert all(found[name] == getattr(expected, name) for name in ("null", "alternative", "statistic", "pvalue"))


def model(mechanism):
    return js.Model("y ~ x", mechanism)


@pytest.mark.slow
def test_a_folder_is_a_batch(run, file):
    switching_data("threshold", 21).to_csv(file.with_name("other.csv"), index=False)
    arguments = ["test", file.parent, "y ~ x", "--test", "cox", "--null", "threshold", "--z", "z", "--reps", 39]
    found = json.loads(run(*arguments, "--json")[1])
    assert (found["samples"], found["verdict"]) == (["data.csv", "other.csv"], ["second", "first"])
    assert "other.csv" in run(*arguments)[1]


def test_an_option_of_another_test_is_refused(run, file):
    assert run("test", file, "y ~ x", "--over", "exp") == (2, "", "jaxswitch: --test lr does not take --over.\n")


def test_forecast_and_backtest_equal_those_in_python(run, file, tmp_path, unoptimised):
    model, data = js.Model("y ~ x"), js.read(file)
    (tmp_path / "later.csv").write_text("X\n1\n2\n")
    arguments = ("forecast", file, "y ~ x", "--model", "none", "--horizon", 2)
    assert "needs x for 150 to 151" in run(*arguments)[2]
    found = json.loads(run(*arguments, "--future", tmp_path / "later.csv", "--json")[1])
    assert [row["mean"] for row in found["forecasts"]] == model.fit(data).forecast(2, {"x": [1, 2]}).mean.tolist()
    found = json.loads(run("backtest", *arguments[1:], "--known", "x", "--first", 140, "--json")[1])
    expected = js.backtest(model, data, horizon=2, known="x", origins=10).table.rmse
    assert [row["rmse"] for row in found["scores"]] == expected.tolist()


def test_no_output_replaces_an_input(run, file):
    for option, name in (("--save", "data.json"), ("--report", "data.html")):
        (data := file.with_name(name)).write_bytes(file.read_bytes())
        code, _, error = run("fit", data, "y ~ x", option, data.parent / "." / name)
        assert code == 2 and "which this command reads" in error and data.read_bytes() == file.read_bytes()


def test_redirected_output_survives_a_code_page(tmp_path):
    (tmp_path / "data.csv").write_text("CO₂\n" + "".join(f"{i * 37 % 100}\n" for i in range(50)) + "-999\n", "utf-8")
    command = [sys.executable, "-m", "jaxswitch", "fit", tmp_path / "data.csv", "CO₂ ~ 1", "--model", "none"]
    printed = subprocess.check_output([*command, "--missing", "-999"], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"CO\u2082 ~ 1" in printed and b"Observations: 50" in printed

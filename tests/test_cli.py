import json
import os
import subprocess
import sys

import pytest
from conftest import switching_data

import jaxswitch as js
from jaxswitch.cli import main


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
def test_a_terminal_gets_a_progress_bar(file):
    import termios

    reader, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "jaxswitch", "compare", file, "y ~ x", "--reps", "39", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"draw/s" in os.read(reader, 4096)
    assert json.loads(done.stdout)["verdict"] == "markov"

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

import jaxswitch as js
from experiments.audits.families import Bowl, Logistic
from tests.forecasting.test_forecast import CASES, DATA, LATER, PAST, case
from tests.support import TESTS, with_params

pytestmark = pytest.mark.usefixtures("unoptimised")

STORED = TESTS / "stored"
ZONES = [tz.gettz("America/New_York"), tz.tzutc(), tz.tzoffset("IST", 19_800), tz.tzlocal()]


def reloaded(fit, folder, **own):
    fit.save(folder / "fit.json")
    json.loads((folder / "fit.json").read_text(), parse_constant=pytest.fail)
    return js.load(folder / "fit.json", **own)


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_model_comes_back(name, tmp_path):
    own = {"family": Logistic(), "rule": Bowl()} if name == "own" else {}
    fit = case(name)
    back = reloaded(fit, tmp_path, **own)
    assert back.model == fit.model and back.params.equals(fit.params)
    assert back.responses.equals(fit.responses)


@pytest.mark.slow
def test_a_fit_forecasts_and_filters_in_a_new_process(tmp_path):
    fit = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)")).fit(PAST, seed=3)
    back = reloaded(fit, tmp_path)
    assert (back.summary(), back.seed) == (fit.summary(), 3)
    LATER.to_csv(tmp_path / "later.csv")
    command = [sys.executable, "-m", "jaxswitch", "forecast", tmp_path / "fit.json", "--later", tmp_path / "later.csv"]
    found = json.loads(subprocess.check_output([*command, "--horizon", "1", "--json"]))["forecasts"][0]
    assert (found["date"], found["mean"]) == ("2016-07-01", pytest.approx(fit.extend(LATER).forecast(1).mean.item()))
    extended = reloaded(fit.extend(LATER), tmp_path)
    assert extended.summary() == fit.extend(LATER).summary() and extended.estimated.nobs == fit.nobs


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-10-24", periods=66, freq="h", tz="Europe/Paris"),
        *(pd.date_range("2020", periods=66, freq="h", tz=zone, unit="ns") for zone in ZONES),
        pd.date_range("1500", periods=66, freq="YS", unit="us"),
        pd.Index([f"run {i}" for i in range(66)]),
    ],
)
def test_labels_categories_and_gaps_come_back_and_other_columns_stay_out(index, tmp_path):
    data = DATA.set_axis(index).assign(kind=pd.Categorical(["b", "a"] * 33, ["b", "a"]), secret=1.0)
    data.iloc[5, 0] = np.nan
    fit = with_params(js.Model("y ~ C(kind)"), {"Intercept": 0, "C(kind)[a]": 1, "sigma2": 1}, data)
    back = reloaded(fit, tmp_path)
    assert back.responses.reset_index(drop=True).equals(fit.responses.reset_index(drop=True))
    assert back.params.equals(fit.params) and back.responses.index.astype(str).equals(index.astype(str))
    assert getattr(back.responses.index, "unit", None) == getattr(index, "unit", None)
    assert "secret" not in (tmp_path / "fit.json").read_text()


def test_a_chosen_fit_keeps_the_common_sample(tmp_path):
    fit = js.choose(js.Model("y ~ 1"), PAST, lags=[1, 3]).fits[0]
    assert reloaded(fit, tmp_path).nobs == fit.nobs == 57


@pytest.mark.parametrize("path", sorted(STORED.glob("fit-*.json")), ids=lambda path: path.stem)
def test_files_of_every_format_open(path):
    stored, fit = json.loads(path.read_text()), js.load(path)
    assert fit.params.to_dict() == pytest.approx({name: float(value) for name, value in stored["params"].items()})
    assert fit.decoded.terms.sum() == pytest.approx(stored["loglike"])


def test_a_keyword_that_is_now_refused_keeps_its_meaning(tmp_path):
    stored = STORED / "fit-1-now-refused.json"
    (tmp_path / "fit.json").write_text(stored.read_text().replace("diff(p, 2)", "diff(p, differences=2)"))
    assert js.load(tmp_path / "fit.json").responses.equals(js.load(stored).responses)
    np.testing.assert_array_equal(js.load(tmp_path / "fit.json").sample.x, js.load(stored).sample.x)


def test_loading_runs_no_code_and_says_what_is_wrong(tmp_path):
    path, marker = tmp_path / "fit.json", tmp_path / "ran"
    case("markov").save(path)
    text = path.read_text()
    faults = {
        text.replace("y ~ lag(y, 1)", f"y ~ I(open('{marker.as_posix()}', 'w'))"): "formula cannot hold",
        text.replace('"markov"', '"parse_terms"'): "kind must be one of",
        text.replace('"format": 1', '"format": 4'): "upgrade jaxswitch",
        text[:500]: "damaged",
        "[]": "not a saved fit",
    }
    for content, message in faults.items():
        path.write_text(content)
        with pytest.raises(js.InputError, match=message):
            js.load(path)
    assert not marker.exists()
    case("own").save(path)
    with pytest.raises(js.InputError, match="load it with rule=Bowl"):
        js.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(js.InputError, match="No space"):
        case("markov").save(tmp_path / "fit.json")
    with pytest.raises(js.InputError, match=r"must end in \.json"):
        case("markov").save(tmp_path / "data.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_infinite_level_comes_back_as_text_or_as_a_bare_constant(tmp_path):
    data = DATA.assign(cap=[1.0, np.inf] * 33)
    fit = with_params(js.Model("y ~ C(cap)"), {"Intercept": 0, "C(cap)[inf]": 1, "sigma2": 1}, data)
    assert reloaded(fit, tmp_path).params.equals(fit.params)
    text = (path := tmp_path / "fit.json").read_text()
    assert '"levels":[1.0,"inf"]' in text
    path.write_text(text.replace('[1.0,"inf"]', "[1.0, Infinity]"))
    np.testing.assert_array_equal(js.load(path).sample.x, fit.sample.x)

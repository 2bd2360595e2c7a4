"""What earlier releases stored opens whole, and gives the results that they computed from it."""

import json
import shutil

import numpy as np
import pytest

import jaxswitch as js
from tests.stored.write import MODELS, MODULES, results_of, run_study
from tests.support import TESTS, sampled

pytestmark = pytest.mark.usefixtures("unoptimised")

RELEASE = TESTS / "stored" / "2531045"
RESULTS = json.loads((RELEASE / "results.json").read_text())


@pytest.mark.parametrize("name", sampled(MODELS, 6))
def test_every_kind_of_fit_opens_with_the_same_results(name, tmp_path):
    fit = js.load(RELEASE / f"{name}.json", **MODULES.get(name, {}))
    found, expected = results_of(fit), RESULTS[name]
    assert found.pop("params") == pytest.approx(expected["params"], rel=1e-12)
    for result, values in found.items():
        np.testing.assert_allclose(values, expected[result], rtol=1e-6, atol=1e-9, err_msg=result)

    fit.save(tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (RELEASE / f"{name}.json", tmp_path / "again.json"))
    assert all(new[key] == old[key] for key in ("format", "arrays", "on_bound", "search", "rows"))


@pytest.mark.slow
def test_a_study_of_every_kind_of_design_extends_to_the_same_draws(tmp_path):
    folder = shutil.copytree(RELEASE / "study", tmp_path / "study")
    assert js.read_study(folder).draws.replication.max() == 3
    np.testing.assert_allclose(run_study(folder, 8).draws.value, RESULTS["study"], rtol=1e-9)

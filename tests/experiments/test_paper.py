"""Each part of the paper's study runs in its quick form."""

import importlib

import pandas as pd
import pytest

from experiments.paper.common import Run
from tests.support import slow_if

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning"),
    pytest.mark.usefixtures("unoptimised"),
]

TABLES = {
    "limit": "power",
    "algorithms": "lm-power",
    "extensions": "extensions",
    "embedding": "embedding",
    "applications": "interest",
}


def quick_table(part, name, folder):
    getattr(importlib.import_module(f"experiments.paper.{part}"), part)(Run(True, folder))
    table = pd.read_csv(folder / f"{name}.csv")
    assert table.select_dtypes("number").notna().any().all()
    return table


@pytest.mark.parametrize("part", slow_if(bool, TABLES, lambda part: part in ("embedding", "applications")))
@pytest.mark.one_in(3)
def test_few_replications_fail(part, tmp_path):
    assert quick_table(part, TABLES[part], tmp_path).failed.max() <= 2


@pytest.mark.exhaustive
def test_the_wald_statistic_is_zero_at_the_sharp_limit_and_agrees_with_differences_elsewhere(tmp_path):
    table = quick_table("wald", "wald", tmp_path).set_index(["hessian", "r"])
    exact, numerical = table.loc["exact"], table.loc["step 0.001"]
    # Every replication is an interior fit or has a statistic of zero. A failed one would be neither.
    assert (exact.interior + exact.tiny > 0.999).all()
    assert exact.interior[0.25] < exact.interior[1.0] and exact.point_95[1.0] > 1
    assert numerical.off_by_a_tenth_if_interior.max() == 0

"""Each part of the paper's study runs in its quick form."""

import importlib

import pandas as pd
import pytest

from experiments.paper.common import Run

RESULTS = {
    "limit": "power",
    "wald": "wald",
    "algorithms": "lm-power",
    "extensions": "extensions",
    "embedding": "embedding",
    "applications": "interest",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")
@pytest.mark.parametrize("part", RESULTS)
def test_quick_form(part, tmp_path, unoptimised):
    getattr(importlib.import_module(part), part)(Run(True, tmp_path))
    table = pd.read_csv(tmp_path / f"{RESULTS[part]}.csv")
    assert table.select_dtypes("number").notna().any().all()
    assert table.get("failed", pd.Series([0])).max() <= 2

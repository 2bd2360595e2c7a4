"""Weights and exclusions change neither the check for missing-value codes nor the rule for holidays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxswitch as js
from jaxswitch.data.table import table_of
from jaxswitch.data.weights import weighted

MODEL = js.Model("y ~ lag(y, 1)")
DAYS = pd.bdate_range("2020-01-06", periods=60)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 5, (2, 60))
FORMS = ["frame", "list", "dict"]


def daily(seed, rows=(), value=np.nan):
    y = np.random.default_rng(seed).normal(size=60)
    y[list(rows)] = value
    return pd.DataFrame({"y": y, "w": WEIGHTS[seed]}, DAYS)


def with_code(form):
    """Data whose last sample holds -999 in row 20, and the labels of the rows."""
    clean, coded = daily(0), daily(1, [20], -999)
    if form == "dict":
        return {name: np.stack([clean[name], coded[name]]) for name in clean}, range(60)
    return (coded if form == "frame" else [clean, coded]), DAYS


def arrays_of(data, **options):
    design = MODEL.design_for(weighted(table_of(data, None), **options))
    return design.arrays(np.arange(design.table.samples))


@pytest.mark.parametrize("form", FORMS)
def test_a_code_is_refused_under_any_weighting(form):
    data, labels = with_code(form)
    for options in ({"weights": "w"}, {"weights": WEIGHTS[0]}, {"weights": {labels[20]: 0.5}}, {"exclude": labels[5]}):
        with pytest.raises(js.InputError, match="holds -999") as refusal:
            arrays_of(data, **options)
        assert form == "frame" or "sample 1" in str(refusal.value)


@pytest.mark.parametrize("form", FORMS)
def test_a_code_in_a_row_that_is_set_aside_is_accepted_and_never_read(form):
    data, labels = with_code(form)
    for options in ({"exclude": labels[20]}, {"weights": {labels[20]: 0}}, {"weights": np.arange(60) != 20}):
        arrays = arrays_of(data, **options)
        assert (arrays.observed.sum(0) == 57).all()
        assert min(arrays.y[arrays.observed].min(), arrays.x[:, 1][arrays.observed].min()) > -10


@pytest.mark.parametrize("form", ["list", "dict"])
def test_a_row_set_aside_in_one_sample_excuses_no_code_in_another(form):
    data, weights = with_code(form)[0], np.ones((2, 60))
    weights[0, 20] = 0
    with pytest.raises(js.InputError, match="holds -999"):
        arrays_of(data, weights=weights)
    assert arrays_of(data, weights=weights[::-1]).observed.sum(0).tolist() == [59, 57]


@pytest.mark.parametrize("exclude", [None, DAYS[40]])
@pytest.mark.parametrize("kind", ["none", "column", "shared", "by sample", "by date"])
def test_weights_follow_their_rows_when_each_frame_loses_other_holidays(kind, exclude):
    frames = [daily(0, [10, 11]), daily(1, [30]).iloc[:55]]
    labelled = {"none": None, "column": "w", "by date": {DAYS[35]: 0.1}}
    by_row = {"shared": WEIGHTS[0], "by sample": WEIGHTS}
    batch = arrays_of(frames, weights=(labelled | by_row)[kind], exclude=exclude)
    for sample, frame in enumerate(frames):
        weights = labelled.get(kind)
        if kind in by_row:
            weights = np.broadcast_to(by_row[kind], (2, 60))[sample, : len(frame)]
        alone = arrays_of(frame, weights=weights, exclude=exclude)
        if kind in by_row:
            weights = weights[frame.y.notna()]
        expected = arrays_of(frame.dropna(), weights=weights, exclude=exclude)
        for arrays, position in ((batch, sample), (alone, 0)):
            rows = expected.rows[0]
            assert arrays.rows[position] == rows
            for name in ("y", "x", "observed", "scale"):
                if (values := getattr(expected, name)) is not None:
                    assert_array_equal(getattr(arrays, name)[:rows, ..., position], values[..., 0])


def test_an_empty_day_that_is_excluded_is_set_aside_and_is_no_holiday():
    for data in (daily(0, [10]), [daily(0, [10]), daily(1, [10])]):
        arrays = arrays_of(data, exclude=DAYS[10])
        assert (arrays.rows == 59).all()
        assert (arrays.observed.sum(0) == 57).all()


def test_a_weighted_batch_with_holidays_gives_the_fits_of_its_frames():
    frames = [daily(0, [10, 11]), daily(1, [30])]
    fits = MODEL.fit_many(frames, weights=WEIGHTS, exclude=DAYS[40], progress=False)
    alone = [MODEL.fit(frame.dropna(), weights="w", exclude=DAYS[40]).loglike for frame in frames]
    assert_allclose(fits.loglike, alone)

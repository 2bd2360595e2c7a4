import numpy as np
import pytest

import jaxswitch as js

LYNX = js.datasets.load("lynx").rename(columns={"log10_lynx": "log lynx"})
SETAR = js.Model("`log lynx` ~ lag(`log lynx`, 7)", js.Threshold(z="lag(`log lynx`, 1)"))


def test_candidates_share_one_sample_and_equal_their_own_fits():
    ranking = js.choose(SETAR, LYNX, k=[1, 2], lags=[1, 2], delay=range(1, 4), criterion="hq")
    assert len(ranking.table) == 8
    assert ranking.table.hq.is_monotonic_increasing
    assert {fit.nobs for fit in ranking.fits} == {111}
    assert ranking.table.loc[0, ["k", "lags", "delay"]].tolist() == [2, 2, 2]
    alone = js.Model("`log lynx` ~ lags(`log lynx`, 2)", js.Threshold(z="lag(`log lynx`, 2)")).fit(LYNX[1:])
    assert ranking.best.params.to_dict() == pytest.approx(alone.params.to_dict())
    assert ranking.best.se.to_dict() == pytest.approx(alone.se.to_dict(), nan_ok=True)
    assert ranking.table.hq[0] == pytest.approx(2 * 8 * np.log(np.log(111)) - 2 * alone.loglike)
    assert len(ranking.best.simulate()) == 111
    assert "Ranked by HQ on 111 observations" in repr(ranking)


def test_too_little_data_is_skipped_and_listed():
    ranking = js.choose(SETAR, LYNX[:15], k=[1, 2], lags=[1, 3, 14])
    assert list(ranking.skipped) == ["k=1, lags=14", "k=2, lags=3", "k=2, lags=14"]
    assert "needs at least 14" in ranking.skipped["k=2, lags=3"]
    assert ranking.best.nobs == 12
    with pytest.raises(js.InputError, match="No candidate can be fitted"):
        js.choose(SETAR, LYNX[:15], lags=14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"lags": range(10**9)}, "lags must be|candidates"),
        ({"criterion": "r2"}, "criterion"),
        ({"k": []}, "0 candidates"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(js.InputError, match=message):
        js.choose(SETAR, LYNX, **options)

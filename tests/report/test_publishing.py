import html
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pytest

import jaxswitch as js
from jaxswitch.report import latex
from tests.forecasting.test_forecast import PAST, case

pytestmark = pytest.mark.usefixtures("unoptimised")

ODD = ["<b>x_1&%", "=1+1", "$a|[b]^\\{$"]


@pytest.fixture(params=ODD)
def odd(request):
    name = request.param
    data = PAST.rename(columns={"y": name})
    return name, js.Model(f"`{name}` ~ lag(`{name}`, 1)", js.Threshold(z=f"lag(`{name}`, 1)")).fit(data)


def test_odd_names_stay_text(odd, tmp_path):
    name, fit = odd
    table, lag = js.table({name: fit}), f"lag({name}, 1)[0]"
    js.write_report(fit, tmp_path / "out.html", title=name)
    page = (tmp_path / "out.html").read_text("utf-8")
    for markup in (page, table.to_html(), fit._repr_html_()):
        assert f">{html.escape(lag)}</td>" in markup and "<b>" not in markup
    assert page.count("data:image/png") == 3 and "seed 0" in page and not re.search(r'(src|href)="(?!data:)', page)
    assert lag in table.to_text() and lag in re.sub(r"\\(.)", r"\1", table.to_markdown())
    rows = re.sub(r"\\.", "", table.to_markdown()).splitlines()[:-2]
    assert {row.count("|") for row in rows} == {3} and not re.search(r"[<$\[]", "".join(rows))
    head = table.to_latex().splitlines()[2].partition("&")[2].removesuffix("\\\\")
    assert not re.search(r"[\\<>|&%$^_\[]", re.sub(r"\\text\w+\{\}|\\[&%$_{}]|\{[\[\]]\}", "", head))


def test_a_table_lines_up_the_fits():
    linear, sharp = (js.Model("y ~ lag(y, 1)", rule).fit(PAST) for rule in (None, js.Threshold(z="lag(y, 1)")))
    table = js.table([linear, sharp], cov="hc1", digits=4)
    names = [row[0] for row in table.rows]
    assert table.heads == ["", "no switching", "threshold"]
    assert [name for name in names if name][:4] == ["Intercept", "Intercept[0]", "Intercept[1]", "lag(y, 1)"]
    (_, value, blank), (_, error, _) = table.rows[(row := names.index("lag(y, 1)")) : row + 2]
    assert (float(value.rstrip("*")), blank) == (pytest.approx(linear.params.iloc[1], rel=1e-3), "")
    assert float(error[1:-1]) == pytest.approx(linear.standard_errors("hc1").iloc[1], rel=1e-3) and "***" in value
    assert "different samples" not in table.note
    assert "different samples" in js.table([linear, linear.model.fit(PAST.iloc[1:])]).note


def test_transition_curves_are_the_models():
    (first, second, _), ax = (ax := case("no lags").plot_transition()).lines, ax
    z = first.get_xdata()
    assert first.get_ydata() == pytest.approx(1 / (1 + np.exp(1 - z)))
    assert second.get_ydata() == pytest.approx(1 / (1 + np.exp(2 * z - 1)))
    assert case("smooth").plot_transition(ax) is ax
    with pytest.raises(js.InputError, match="no z or duration"):
        case("markov").plot_transition()
    plt.close("all")


def test_arrays_and_other_frames_give_the_same_fit():
    expected = js.Model("y ~ x").fit(PAST).params.tolist()
    columns, polars = PAST.reset_index()[["date", "y", "x"]], pytest.importorskip("polars")
    for data in (pa.Table.from_pandas(columns), polars.from_pandas(columns), columns.to_records(index=False)):
        fit = js.Model("y ~ x").fit(data)
        assert fit.params.tolist() == expected and fit.responses.index.equals(PAST.index)
    assert js.Model("y ~ x1").fit(PAST[["y", "x"]].to_numpy()).params.tolist() == expected
    alone = (PAST.y, PAST.y.to_numpy(), PAST.y.tolist(), polars.Series("y", PAST.y), pa.array(PAST.y))
    assert len({js.Model("y ~ lag(y, 1)").fit(each).loglike for each in alone}) == 1


ODD = 'π "core" ΔΑς CO₂ m² año Łódź ą ≤ 5€ 中文 я ±`'


def test_latex_spells_what_its_default_fonts_lack():
    assert latex.escaped('π"₂ñ') == r"$\pi$\texttt{\char34}\textsubscript{2}\~{n}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_table_compiles_without_packages(tmp_path):
    table = js.Table(["", ODD], [[ODD + "".join(map(chr, [*range(33, 127), *range(160, 1000)])), "-1.0**"]], ODD)
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table.to_latex()}\end{{document}}", "utf-8"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "t.tex"], cwd=tmp_path, check=True, capture_output=True)

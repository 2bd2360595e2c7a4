import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxswitch.data import files, numbers
from jaxswitch.data.files import read
from jaxswitch.errors import InputError
from tests.support import SHARED_DATA

MESSY = SHARED_DATA / "messy"
CLEAN = "date,año,rate\n1951-04-01,2.59316421,-0.5\n1951-07-01,,1200.25\n1951-10-01,0.1,3\n1952-01-01,-7,4\n"
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pd.DataFrame(
    {"año": [2.59316421, np.nan, 0.1, -7], "rate": [-0.5, 1200.25, 3, 4]},
    index=pd.date_range("1951-04-01", periods=4, freq="QS", name="date", unit="us"),
)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def assert_expected(frame):
    frame = frame.set_axis(frame.index.as_unit("us"))  # pandas 2 reads Stata's dates in nanoseconds
    pd.testing.assert_frame_equal(frame, EXPECTED, check_exact=True, check_freq=False, check_index_type=False)


def write_workbook(path, sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relationship(name, kind, target):
        schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        return f'<Relationship Id="{name}" Type="{schema}/{kind}" Target="{target}"/>'

    entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(relationship(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
    root = relationship("book", "officeDocument", "xl/workbook.xml")
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/workbook.xml", f"<workbook><sheets>{entries}</sheets></workbook>")
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return path


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",,", ",NA,").replace(",", "    ").replace("\n", " \n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "typography": CLEAN.replace("-0.5", "−.5").replace("-7", "(7)").replace(",3", ",3%"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "padded names": f' date , año ,"rate"\n{BODY}',
    "titles": f"Growth, by quarter\nJanuary 2024\nSource,BEA\n\n{CLEAN}",
    "long preamble": "# A note on the data, and more\n" * 8 + CLEAN.replace(",", ";"),
    "units": f"{HEADER}\n,(%),billions of 2012 dollars\n{BODY}",
    "dashes": f"{HEADER}\n-,-,-\n{BODY}",
    "footnotes": f"{CLEAN}Total,1,2\n\n1) Revised in 2020, see notes\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "newest first": "\n".join([HEADER, *reversed(BODY.splitlines())]),
    **{f"missing {mark}": CLEAN.replace(",,", f",{mark},") for mark in (".", "NA", "n/a", "***", "#N/A")},
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_each_way_of_saving_gives_the_clean_result(saved, way):
    assert_expected(read(saved(SAVED_AS[way])))


def test_numbers_keep_every_digit(saved):
    values = np.random.default_rng(0).lognormal(0, 20, size=(100, 2))
    frame = read(saved(pd.DataFrame(values, columns=["y", "x"]).to_csv(index=False)))
    np.testing.assert_array_equal(frame, values)


@pytest.mark.parametrize("typo", ["1.2.3", "12O", "1_0", "about 3", "1e", "--1", "#DIV/0!"])
@pytest.mark.parametrize("row", [0, 2, 4])
def test_a_mistyped_number_keeps_its_column_as_text(saved, typo, row):
    cells = ["1.50", "2", "3", "NA", "5"]
    cells[row] = typo
    frame = read(saved("y,x\n" + "".join(f"{cell},{x}\n" for x, cell in enumerate(cells))))
    assert frame["y"].tolist() == cells
    assert frame["x"].tolist() == [0, 1, 2, 3, 4]
    assert numbers.first_mistyped(frame["y"].tolist()) == row


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ('y,x\n"1,234",1\n"2,500",2\n', [1234, 2500], [1.234, 2.5]),
        ("y;x\n1.234;1\n2.500;2\n", [1.234, 2.5], [1234, 2500]),
    ],
)
def test_ambiguous_numbers_need_the_decimal_option(saved, text, point, comma):
    path = saved(text)
    with pytest.raises(InputError, match=r"'1.234' in column 'y'.*set decimal"):
        read(path)
    assert read(path, decimal=".")["y"].tolist() == point
    assert read(path, decimal=",")["y"].tolist() == comma


def test_other_columns_settle_the_decimal_mark(saved):
    assert read(saved("y;x\n1,234;0,5\n2,500;2\n"))["y"].tolist() == [1.234, 2.5]
    assert read(saved("y;x\n1.234;0,5\n2.500;2\n"))["y"].tolist() == [1234, 2500]
    assert read(saved("y,x\n1.234,1\n2.500,2\n"))["y"].tolist() == [1.234, 2.5]


def test_one_column(saved):
    np.testing.assert_array_equal(read(saved("real gdp\n1.5\n\n2\n3\n\n"))["real gdp"], [1.5, np.nan, 2, 3])
    assert read(saved("gdp\n12O\n1\n2\n3\nabout 4\n"))["gdp"].tolist() == ["12O", "1", "2", "3", "about 4"]
    assert read(saved("gdp\n1,5\n2\n-3,25\n"), decimal=",")["gdp"].tolist() == [1.5, 2, -3.25]


def test_numbers_as_names_and_an_unnamed_date_column(saved):
    assert list(read(saved("Yields\ndate,3,12\n1951Q1,1,2\n1951Q2,3,4\n")).columns) == ["3", "12"]
    assert_expected(read(saved(EXPECTED.rename_axis(None).to_csv())))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "data.csv", "is empty"),
        ("date,y\n", "data.csv", "no rows of numbers"),
        ("date,inf\n", "data.csv", "no rows of numbers"),
        (bytes(range(256)) * 9, "data.csv", "not text"),
        ("y,y\n1,2\n", "data.csv", "named 'y'"),
        ("y,x\n1,2\n1,234.5,6\n7,8\n", "data.csv", "Line 3 has 3 cells"),
        ("y x z\n1 2 3\n4 5\n6 7 8\n9 1 2\n", "data.txt", "Line 3 has 2 cells"),
        ('y,x\n1,2\n3,"4\n5,6\n', "data.csv", "Line 3 .* quote"),
        ("gdp\n1,5\n2,25\n", "data.csv", 'set decimal to ","'),
        ("y;x\n3.741;1\n1,498;2\n0.53;3\n", "data.csv", "'1,498' in column 'y'"),
        ("year,y\n" + "".join(f"{1950 + i % 9},1\n" for i in range(10)), "data.csv", "1950-01-01 is repeated"),
        (CLEAN, "data.xlsx", "not a workbook"),
        (CLEAN, "data.dta", "not a Stata file"),
        (CLEAN, "data.parquet", "not a Parquet file"),
    ],
)
def test_unusable_files_are_refused(saved, content, name, message):
    with pytest.raises(InputError, match=message):
        read(saved(content, name))


def test_bad_paths_and_options_are_refused(saved, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)
    with pytest.raises(InputError, match="decimal must"):
        read(saved(CLEAN), decimal=";")
    with pytest.raises(InputError, match="leave sheet unset"):
        read(saved(CLEAN), sheet="Monthly")
    monkeypatch.setattr(files, "MAX_MEGABYTES", 1e-5)
    with pytest.raises(InputError, match="over the limit"):
        read(saved(CLEAN))


def test_workbooks(tmp_path):
    rows = [["Title"], ["date", "año", "rate"], ["1951Q2", 2.59316421, "-0,5"], ["1951Q3", ".", "1200,25"]]
    rows += [["1951Q4", 0.1, 3], ["1952Q1", -7, 4], ["Source: BEA"]]
    path = write_workbook(tmp_path / "one.xlsx", {"Notes": [["Read me"]], "Data": rows})
    assert_expected(read(path))
    assert_expected(read(path, decimal=","))
    path = write_workbook(tmp_path / "two.xlsx", {"Other": [["y"], [1.234]], "Data": rows})
    assert_expected(read(path, sheet="Data"))
    assert read(path, sheet=1)["y"].tolist() == [1.234]
    for sheet in (None, "Absent"):
        with pytest.raises(InputError, match="set sheet to one of 'Other', 'Data'"):
            read(path, sheet=sheet)


def test_stata_and_parquet(tmp_path):
    EXPECTED.to_stata(tmp_path / "data.dta", convert_dates={"date": "tq"}, version=118)
    EXPECTED[::-1].to_parquet(tmp_path / "data.parquet")
    assert_expected(read(tmp_path / "data.dta"))
    assert_expected(read(tmp_path / "data.parquet"))


def test_reading_does_not_load_jax(saved):
    code = "import sys, jaxswitch.data.files as f; f.read(sys.argv[1]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, saved(CLEAN)], check=True)


@pytest.mark.skipif(not MESSY.is_dir(), reason="needs the providers' files in ../shared/data/messy")
@pytest.mark.parametrize(
    ("name", "rows", "column", "second_date", "second_value", "missing"),
    [
        ("fred_DGS10.csv", 1305, "DGS10", "2014-11-14", 2.32, 54),
        ("fred_UNRATE.xlsx", 932, "UNRATE", "1948-02-01", 3.8, 0),
        ("usmacro.dta", 188, "dlrgdp", "1959-04-01", 2.495766, 1),
        ("macrodata.csv", 203, "realgdp", "1959-04-01", 2778.801, 0),
        ("nasa_gistemp.csv", 1653, "y", "1880-02-01", -0.2, 0),
        ("silso_sunspots.csv", 323, "spots", "1701-01-01", 18.3, 0),
        ("UMCSENT_PCE.csv", 525, "UMCSENT", "1978-02-01", 84.3, 0),
        ("JHDUSRGDPBR.csv", 176, "JHDUSRGDPBR", "1978-04-01", 0, 0),
    ],
)
def test_files_as_providers_publish_them(name, rows, column, second_date, second_value, missing):
    frame = read(MESSY / name)
    assert len(frame) == rows
    assert (frame.dtypes == "float64").all()
    assert frame.index[1] == pd.Timestamp(second_date)
    assert frame[column].iloc[1] == pytest.approx(second_value)
    assert frame[column].isna().sum() == missing


def test_a_credit_may_hold_a_comma_and_a_year(saved):
    assert read(saved("date,y\n2001,1\n2002,2\n2003,3\n\nSource: an agency, 2021\n")).y.tolist() == [1, 2, 3]


def test_day_numbers_from_1900(saved):
    path = saved("date,y\n1,1\n5000,2\n18719,3\n")
    with pytest.raises(InputError, match="excel"):
        read(path)
    assert read(path, dates="excel").index.astype(str).tolist() == ["1900-01-01", "1913-09-08", "1951-04-01"]


def test_notes_that_outweigh_the_data_do_not_hide_its_separator(saved):
    notes, body = ("On the sources " * 10 + "\n") * 100, "".join(f"{i};{i},5\n" for i in range(200))
    assert read(saved(f"{notes}a;b\n{body}")).b.tolist() == [i + 0.5 for i in range(200)]


def test_quoted_cells_may_span_lines_above_plain_ones(saved):
    frame = read(saved('y,note\n1,"two\nlines, one cell"\n2,plain\ny,note\n3,\n'))
    assert frame.y.tolist() == [1, 2, 3] and frame.note.fillna("").tolist() == ["two\nlines, one cell", "plain", ""]
    with pytest.raises(InputError, match=r"Line 3 .* overlong"):
        read(saved(f"y,x\n1,2\n3,{'4' * 200_000}\n"))


@pytest.mark.parametrize("name", ["CO₂", "año", "π", "Größe", "€ bn", "°C"])
@pytest.mark.parametrize("rows", [3, 50])
def test_a_short_file_keeps_its_letters(saved, name, rows):
    text = f"year,{name}\n" + "".join(f"{1900 + i},{i * 37 % 100}\n" for i in range(rows))
    encodings = ["utf-8", "utf-8-sig", "utf-16", *["cp1252"] * (name not in ("CO₂", "π"))]
    assert [read(saved(text.encode(each))).columns[1] for each in encodings] == [name] * len(encodings)


@pytest.mark.parametrize("cell", ["ZZ100000", "XFD1048576", "C1048576"])
def test_a_far_away_cell_is_refused_before_it_fills_the_memory(tmp_path, monkeypatch, cell):
    path = write_workbook(tmp_path / "plain.xlsx", {"Data": [["y"], [1], [2]]})
    stray = f'<row><c r="{cell}"><v>1</v></c></row></sheetData>'.encode()
    with zipfile.ZipFile(path) as plain, zipfile.ZipFile(tmp_path / "far.xlsx", "w") as far:
        for name in plain.namelist():
            far.writestr(name, plain.read(name).replace(b"</sheetData>", stray))
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(InputError, match=f"row {int(cell.lstrip('CDFXZ')):,} .* stray cell"):
        read(tmp_path / "far.xlsx")

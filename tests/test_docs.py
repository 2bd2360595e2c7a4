"""The manual's examples run and give usable results, its links work, and its API page is complete."""

import ast
import inspect
import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import jaxswitch as js
from docs import make_api
from jaxswitch.inference.tester import Simulation
from tests.support import STORED, slow_if

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES}
del EXAMPLES["data-files.md"]  # it reads the user's own files
EARLIER_EXAMPLES = tomllib.loads((STORED / "2531045" / "examples.toml").read_text("utf-8"))


@pytest.fixture
def check_examples(monkeypatch, tmp_path, capsys):
    """Run a page's examples in order, as at a prompt, and check all that they assign, show and print."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Simulation.__init__, "__defaults__", (19, *Simulation.__init__.__defaults__[1:]))  # reps

    def check(page, blocks):
        names, results = {}, []
        monkeypatch.setattr(sys, "displayhook", results.append)
        for statement in ast.parse("\n".join(blocks)).body:
            exec(compile(ast.Interactive([statement]), page, "single"), names)
            results += names.values()
        for result in {id(result): result for result in results}.values():
            if isinstance(result, js.Fit | js.Fits):
                assert np.all(result.converged) and np.all(np.isfinite(result.loglike))
            elif isinstance(result, js.TestResult):
                assert np.all(np.isfinite(result.statistic)) and np.all(result.failed <= result.reps / 2)
            elif isinstance(result, js.Forecast):
                assert np.isfinite(result.mean.to_numpy()).all()
        assert not re.search(r"\bnan\b", capsys.readouterr().out, re.I)

    return check


@pytest.mark.parametrize("page", slow_if(lambda page: page != "README.md", filter(EXAMPLES.get, EXAMPLES)))
@pytest.mark.one_in(2)
def test_examples_run(page, check_examples):
    check_examples(page, EXAMPLES[page])


@pytest.mark.slow
@pytest.mark.parametrize("page", EARLIER_EXAMPLES)
def test_the_examples_of_commit_2531045_run_unchanged(page, check_examples):
    """While today's page still begins with the same examples, `test_examples_run` runs them."""
    earlier = EARLIER_EXAMPLES[page]
    if EXAMPLES.get(page, [])[: len(earlier)] != earlier:
        check_examples(page, earlier)


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code(page)):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not heading or heading in anchors(target), f"{page.name} links to {file}#{heading}"


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_api_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == make_api.reference(), "run docs/make_api.py"


def listed_in_the_api():
    listed = make_api.functions() | make_api.classes()
    for owner, kind in make_api.classes().items():
        listed |= {f"{owner}.{name}": member for name, member in make_api.members(kind).items()}
    return listed


def undocumented_arguments(function):
    """The parameters that have no entry under `Args:`. One entry may name several, as in `first, second: ...`."""
    after = (inspect.getdoc(function) or "").partition("\nArgs:\n")[2]
    section = make_api.SECTION.split(after)[0]
    entries = re.findall(r"^ {4}([*\w][*\w, ]*):", section, re.M)
    documented = re.findall(r"\w+", " ".join(entries))
    return [parameter.name for parameter in make_api.parameters(function) if parameter.name not in documented]


def test_everything_in_the_api_has_a_description():
    missing = [name for name, each in listed_in_the_api().items() if not make_api.about(each)]
    assert not missing, f"no description: {', '.join(missing)}"


def test_every_function_in_the_api_documents_its_arguments():
    functions = {name: each for name, each in listed_in_the_api().items() if inspect.isfunction(each)}
    missing = [
        f"{name}({', '.join(arguments)})"
        for name, function in functions.items()
        if (arguments := undocumented_arguments(function))
    ]
    assert not missing, f"not under Args: {'; '.join(missing)}"

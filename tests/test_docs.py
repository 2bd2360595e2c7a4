"""Every Python example in the manual runs."""

import re
import runpy
from pathlib import Path

import pytest

from jaxswitch.inference.tester import Simulation
from tests.support import slow_if

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES}
del EXAMPLES["data-files.md"]  # it reads the user's own files


@pytest.mark.parametrize("page", slow_if(lambda page: page != "README.md", filter(EXAMPLES.get, EXAMPLES)))
def test_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Simulation.__init__, "__defaults__", (19, *Simulation.__init__.__defaults__[1:]))  # reps
    names = {}
    for block in EXAMPLES[page]:
        exec(block, names)
    assert {"js", "core"} & set(names)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_reference_is_current():
    written = runpy.run_path(ROOT / "docs" / "make_api.py")["reference"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == written, "run docs/make_api.py"

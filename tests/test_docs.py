"""The code in the manual and in the docstrings runs, and the manual matches the package."""

import doctest
import importlib
import re
import sys
import textwrap
import types
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import fastbasis as fb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)  # not "python notest"
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("fastbasis/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs_in_order(page, monkeypatch):
    text, script = page.read_text("utf-8"), types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)  # So that what it defines can be pickled.
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # Errors then name the page's line.
        exec(compile(padding + textwrap.dedent(block[1]), page, "exec"), vars(script))


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_what_they_show(name):
    module = importlib.import_module(name)
    results = doctest.testmod(module, verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    code = " ".join(re.findall("`([^`]+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    members = [name for cls in (fb.Model, fb.Statistics, fb.CrossValidation) for name in dir(cls)]
    names = {*fb.__all__, "BasisFeatures", "BasisRegressor", *members}
    assert {name for name in names if name[0] != "_"} - set(re.findall(r"\w+", code)) == set()

"""The code in the manual and in the docstrings runs, and the manual matches the package."""

import doctest
import importlib
import inspect
import re
import sys
import textwrap
import types
from contextlib import suppress
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import fastbasis as fb
from fastbasis.cli import main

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
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


def test_the_reference_has_every_public_name():
    code = " ".join(re.findall("`([^`]+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    classes = fb.Model, fb.GroupedModel, fb.Statistics, fb.CrossValidation
    members = [name for cls in classes for name in dir(cls)]
    names = {*fb.__all__, "BasisClassifier", "BasisFeatures", "BasisRegressor", *members}
    assert {name for name in names if name[0] != "_"} - set(re.findall(r"\w+", code)) == set()


def spelled(name, function):
    """A call as the manual writes it, without `self`, annotations or `threads`."""
    whole = inspect.signature(function)
    own = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return without_threads(name + str(inspect.Signature(own)).replace("'", '"'))


def without_threads(text):
    return text.replace(", threads=None", "").replace(", *)", ")")


def test_the_reference_has_every_signature():
    pages = (ROOT / "docs" / name for name in ("api.md", "scikit-learn.md"))
    text = without_threads("".join(page.read_text("utf-8") for page in pages))
    results = fb.Model, fb.GroupedModel, fb.CrossValidation
    names = {*fb.__all__, "BasisClassifier", "BasisFeatures", "BasisRegressor"} - {"Basis"}
    calls = [(name, getattr(fb, name)) for name in names if getattr(fb, name) not in results]
    for cls in (*results, fb.Statistics):
        calls += inspect.getmembers(cls, inspect.isfunction)
    spellings = (spelled(name, call) for name, call in calls if name[0] != "_" and name != "plot")
    assert [spelling for spelling in spellings if spelling not in text] == []


@pytest.mark.parametrize("command", ["fit", "predict", "grid", "show"])
def test_the_manual_has_every_flag(command, capsys):
    with suppress(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--[a-z1-]+", capsys.readouterr().out))
    assert len(flags) > 1
    assert flags <= set(re.findall(r"--[a-z1-]+", (ROOT / "docs/cli.md").read_text("utf-8")))

"""Imports run one way, and what is heavy or optional waits until it is needed."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A module imports only from its own part and from parts on earlier lines.
LAYERS = """
    checks memory progress kernels
    linalg sources
    solve bases noise
    design
    gram
    sparse
    estimation distributed
    dataset
    storage
    model
    statistics
    fitting
    plotting estimators cli
    __main__
"""
HEIGHTS = {part: n for n, line in enumerate(LAYERS.splitlines()) for part in line.split()}
# Methods that are conveniences for a function higher up import it when they are called.
CONVENIENCES = {"plot", "resolve"}
OPTIONAL = {"dask", "distributed", "matplotlib", "pandas", "polars", "pyarrow", "sklearn", "xarray"}
SLOW = {"scipy.interpolate", "scipy.optimize", "scipy.stats", "tqdm"}

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("fastbasis/**/*.py"))
}


def imported(node, package):
    """The modules that are imported anywhere under a node, but for those of type checking."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            yield inner if (inner := f"{module}.{alias.name}") in FILES else module
    elif isinstance(node, ast.FunctionDef) and node.name in CONVENIENCES:
        return
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


@pytest.fixture(scope="module")
def graph():
    """For each module, those of the package that it imports."""
    return {
        name: FILES.keys()
        & imported(ast.parse(path.read_bytes()), ".".join(path.parent.relative_to(ROOT).parts))
        for name, path in FILES.items()
    }


def part_of(module):
    return module.removeprefix("fastbasis.").partition(".")[0]


def run(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_there_is_no_circle(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_every_part_has_a_layer():
    assert set(map(part_of, FILES)) - {"fastbasis"} <= set(HEIGHTS)


def test_imports_lead_down_the_layers(graph):
    def height(module):  # The public names stand just above what they come from.
        return HEIGHTS.get(part_of(module), HEIGHTS["fitting"] + 0.5)

    upward = [
        (module, other)
        for module, others in graph.items()
        for other in others
        if module != "fastbasis"
        and part_of(module) != part_of(other)
        and height(other) >= height(module)
    ]
    assert upward == []


def test_a_small_fit_imports_nothing_heavy():
    loaded = run(
        "import sys, numpy as np, fastbasis as fb\n"
        "x = np.linspace(0, 1, 50)\n"
        "fb.fit(fb.Polynomial(3) + fb.Spline(5), x, np.sin(9 * x)).predict(x, return_std=True)\n"
        "print(*sys.modules)"
    )
    assert set(loaded.split()) & (OPTIONAL | SLOW) == set()


def test_the_commands_help_imports_no_library():
    loaded = run(
        "import sys, fastbasis.cli\n"
        "try: fastbasis.cli.main(['fit', '--help'])\n"
        "except SystemExit: print(*sys.modules)"
    )
    assert "usage:" in loaded and set(loaded.split()) & {"numpy", "scipy", "numba"} == set()


def test_public_names_are_those_that_type_checkers_see():
    declared = {}
    exec(FILES["fastbasis"].read_text("utf-8").replace("if TYPE_CHECKING:", "if True:"), declared)
    package = importlib.import_module("fastbasis")
    assert all(getattr(package, name) is declared[name] for name in package.__all__)
    assert set(package.__all__) <= set(dir(package))


def test_a_missing_extra_is_named():
    said = run(
        f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))\n"
        "import fastbasis as fb\n"
        "from fastbasis import *\n"
        "for call in (lambda: fb.BasisRegressor, fit(Linear(), [0, 1, 2], [1, 2, 4]).plot):\n"
        "    try: call()\n"
        "    except ImportError as error: print(error)"
    )
    assert "[sklearn]" in said
    assert "[plot]" in said

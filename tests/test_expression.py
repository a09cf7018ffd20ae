import math
import random
from datetime import date, datetime, timedelta

import pytest

import fastbasis as fb
from fastbasis.cli.basis_text import parse_basis
from fastbasis.storage.documents import FAMILIES

NAMES = {**FAMILIES, "date": date, "datetime": datetime, "timedelta": timedelta, "pi": math.pi}
ATOMS = [
    "Constant()",
    "Linear()",
    "Polynomial(2, family='legendre', bounds=(-1, +2.5), orthonormal=True)",
    "Polynomial(exponents=[[1], [3]])",
    "Gaussian([0, 1e-3, 2], width=1 / 16)",
    "Gaussian('data', None)",
    'Radial("matern32", 4)',
    "Sigmoid(3, scale=2 - 0.5)",
    "Spline(4, 1, bounds=(date(2020, 1, 31), datetime(2024, 2, 29, 12) + timedelta(1)))",
    "Spline(5, period=2 * pi)",
    "Fourier(2, period=7 * timedelta(hours=24))",
    "Categorical(['é', 'a b', '=1'], drop_first=True, unseen='ignore')",
]


def expression(rng, depth):
    if not depth or rng.random() < 0.25:
        return rng.choice(ATOMS)
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    column = rng.choice(["0", "-1", "'x y'", "['x']"])
    return rng.choice([f"{left} + {right}", f"({left}) * {right}", f"({left}).on({column})"])


def test_it_means_what_it_means_in_python():
    rng = random.Random(0)
    for text in [*ATOMS, *(expression(rng, 2) for _ in range(200))]:
        assert parse_basis(text) == eval(text, dict(NAMES))


def test_a_long_sum_may_span_lines():
    basis = parse_basis(" " + " +\n".join(f"Linear().on({n})" for n in range(300)))
    assert basis == sum(fb.Linear().on(n) for n in range(300))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot be read"),
        ("Spline(20", "cannot be read at character 7"),
        ("Spline", "needs parentheses"),
        ("spline(20)", "Did you mean Spline"),
        ("fb.Spline(20)", "Did you mean Spline"),
        ("Custom(abs)", "not a family"),
        ("Spline(20).on(x)", "x needs quotes"),
        ("Spline(-1)", r"In Spline\(-1\): knots must be at least 2"),
        ("Spline(knot=3)", "unexpected keyword"),
        ("Spline(knots=3, knots=4)", "once"),
        ("Spline(**[])", "name=value"),
        ("Spline(*[3])", "cannot be part"),
        ("Linear() - Linear()", r"by \+ and \* only"),
        ("2 * Linear()", r"by \+ and \* only"),
        ("Categorical(['a'] * 10000000000)", "no meaning"),
        ("Polynomial(9**9**9)", "cannot be part"),
        ("Fourier(1, 1 / 0)", "out of range"),
        ("Fourier(1, timedelta(1e99))", "out of range"),
        ("Spline(1000) * Spline(1000).on(0) * Spline(1000).on(1)", None),
        ("3", "not a basis"),
        ("Linear().__class__", "cannot be part"),
        ("Linear().resolve([1])", "not a family"),
        ("__import__('math')", "not a family"),
        ("(lambda: Linear())()", "not a family"),
        pytest.param("Spline(" + "[" * 100 + "]" * 100 + ")", "too deeply", id="brackets"),
        pytest.param("-" * 50_000 + "1", "too deeply", id="signs"),
        pytest.param("Linear()" + ".on(0)" * 100, "too deeply", id="calls"),
        pytest.param("Linear()+" * 20_000, "longer than", id="length"),
    ],
)
def test_anything_else_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_basis(text).resolve([[0, 1], [1, 2]] if message is None else [0, 1])


def test_altered_text_gives_a_basis_or_a_clear_error():
    rng, parsed = random.Random(1), 0
    pieces = [*"()[],.+-*/='\"\\#:\0 09", "None", "True", "[]", "[[]]", "''", "1e999", "9" * 400]
    pieces += ["1j", "b'a'", "...", "date(1,1,1)", "timedelta(1)", ".on(0)", *ATOMS[:2], *FAMILIES]
    for _ in range(5000):
        text = expression(rng, 1)
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([n + 1 for n, c in enumerate(text) if c in "(,=[ "] or [0])
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 1, 2, 4]) :]
        try:
            basis = parse_basis(text)
        except (ValueError, TypeError) as error:
            assert len(str(error)) > 20
        else:
            assert isinstance(basis, fb.Basis) and repr(basis)
            parsed += 1
    assert 100 < parsed < 4000

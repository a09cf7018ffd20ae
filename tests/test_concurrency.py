"""Safety inside other programs: their threads, forks, threading layers and read-only disks."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

PACKAGE = Path(fb.__file__).parent
BASIS = fb.Gaussian(np.random.default_rng(1).uniform(size=(30, 3)), 0.2)

_rng = np.random.default_rng(2)
X, y = _rng.uniform(size=(100_000, 3)), _rng.normal(1, 1, 100_000)


def test_threads_that_share_a_basis_and_a_model_get_the_serial_results():
    model = fb.fit(BASIS, X, y, alpha=1.0, threads=1)

    def work(threads):
        fitted = fb.fit(BASIS, X, y, alpha=1.0, threads=threads)
        return fitted.predict(X), model.predict(X, True)[0], BASIS(X) @ model.coef + model.intercept

    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(work, [None, 1, 2, 5] * 2):
            assert_allclose(results, [model.predict(X)] * 3, rtol=1e-10)


def test_threads_that_update_one_statistics_lose_no_row():
    statistics, cuts = fb.Statistics(BASIS), [*range(10, 200, 10), 30_000, 60_000]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(statistics.update, np.split(X, cuts), np.split(y, cuts)))
    assert statistics.n_rows == len(X)
    assert_allclose(statistics.rhs, y @ BASIS(X), rtol=1e-10)


def run_python(script, folder=PACKAGE.parent, **environment):
    """Run a script in a new process, with `folder`'s package, and return what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("layer", ["workqueue", "omp"])
def test_threads_and_forks_on_each_threading_layer(layer):
    script = """
        import os, sys
        from concurrent.futures import ThreadPoolExecutor
        import numba, numpy as np
        import fastbasis as fb

        try:
            numba.get_num_threads()
        except ValueError:
            print("no such layer")
            sys.exit()

        X = np.random.default_rng(0).uniform(size=(200_000, 20))

        def check(_=None):
            assert np.allclose(fb.fit(fb.Linear(), X, X.sum(axis=1)).predict(X), X.sum(axis=1))

        check()
        if hasattr(os, "fork"):
            if os.fork() == 0:
                check()
                os._exit(0)
            assert os.wait()[1] == 0
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(check, range(6)))
        check()
        print(numba.threading_layer())
    """
    printed = run_python(script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2")
    if printed == "no such layer":
        pytest.skip(f"Numba cannot load its {layer} layer here")
    assert printed == layer


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    copied = tmp_path / "fastbasis"
    shutil.copytree(PACKAGE, copied, ignore=shutil.ignore_patterns("__pycache__"))
    # Files where the folders should be: permissions would not stop root.
    for blocked in [
        tmp_path / "home",
        *(path.parent / "__pycache__" for path in copied.rglob("*.py")),
    ]:
        blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    script = """
        import fastbasis as fb
        print(fb.__file__, fb.Fourier(1, 4)([0.0]).tolist())
    """
    assert run_python(script, tmp_path, **homes) == f"{copied / '__init__.py'} [[1.0, 0.0]]"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_long_update_and_undoes_it():
    script = """
        import os, signal, threading
        import numpy as np
        import fastbasis as fb

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        basis = fb.Gaussian(rng.uniform(size=(100, 6)), 0.3)
        statistics = fb.accumulate(basis, rng.uniform(size=(9000, 6)), rng.normal(size=9000))
        before = statistics.gram
        # Many minutes of work, in no memory.
        endless = np.broadcast_to(rng.uniform(size=6), (10**10, 6))
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            statistics.update(endless, endless[:, 0])
        except KeyboardInterrupt:
            print(statistics.n_rows, np.array_equal(statistics.gram, before))
    """
    assert run_python(script) == "9000 True"

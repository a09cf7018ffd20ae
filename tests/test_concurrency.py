"""Safety inside other programs: their threads, forks, limits on BLAS, and caches."""

import itertools
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import fastbasis as fb
from fastbasis.kernels import threads
from fastbasis.kernels.jit import kernel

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


def test_threads_survive_a_fork_and_the_end_of_the_main_thread():
    script = """
        import os, threading
        import numba, numpy as np
        import fastbasis as fb

        X = np.random.default_rng(0).uniform(size=(200_000, 20))

        def check():
            assert np.allclose(fb.fit(fb.Linear(), X, X.sum(axis=1)).predict(X), X.sum(axis=1))

        def late():
            threading.main_thread().join()
            check()
            try:
                numba.threading_layer()
            except ValueError:
                print("Numba's threads were never started")

        check()
        if hasattr(os, "fork"):
            if os.fork() == 0:
                check()
                os._exit(0)
            assert os.wait()[1] == 0
        threading.Thread(target=late).start()
    """
    assert run_python(script, NUMBA_NUM_THREADS="2") == "Numba's threads were never started"


def test_results_do_not_depend_on_which_thread_takes_which_rows():
    with ThreadPoolExecutor(3) as pool:
        grams = list(pool.map(lambda _: fb.accumulate(BASIS, X, y, threads=3).gram, range(6)))
    assert all(np.array_equal(gram, grams[0]) for gram in grams)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_after_all_threads_have_stopped(error):
    both_started, finished = threading.Barrier(2, timeout=30), []

    def work(worker):
        both_started.wait()
        if threading.current_thread() is threading.main_thread():
            raise error
        time.sleep(0.05)
        finished.append(worker)

    with pytest.raises(error):
        threads.in_parallel(work, 2)
    assert len(finished) == 1


def blas_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def blas_on_three_threads():
    """Set by a thread that then ends, as if by the environment: nobody owns the limit."""

    def set_elsewhere(limit):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(limit).result()

    limiter = set_elsewhere(lambda: threadpool_limits(3, "blas"))
    yield
    set_elsewhere(limiter.restore_original_limits)


def test_blas_is_as_before_when_the_first_thread_in_is_not_the_last_out(blas_on_three_threads):
    first_limit, second_limit = threads.blas_limited_to(2), threads.blas_limited_to(1)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(first_limit.__enter__).result()
        second.submit(second_limit.__enter__).result()
        first.submit(first_limit.__exit__, None, None, None).result()
        assert second.submit(blas_counts).result() == {1}
        second.submit(second_limit.__exit__, None, None, None).result()
        assert blas_counts() == first.submit(blas_counts).result() == {3}
        with threadpool_limits(2, "blas"):  # The user's own limits still work.
            assert blas_counts() == {2}


def test_blas_is_as_before_after_ctrl_c_at_any_line(blas_on_three_threads):
    def interrupt_at(countdown):
        def trace(frame, event, _):
            if event == "line" and frame.f_code.co_name == "set" and next(countdown) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    previous = sys.gettrace()
    for line in itertools.count():
        sys.settrace(interrupt_at(itertools.count(line, -1)))
        try:
            with threads.blas_limited_to(1):
                pass
            break
        except KeyboardInterrupt:
            with threadpool_limits(user_api="blas"):
                assert blas_counts() == {3}, line
        finally:
            sys.settrace(previous)
    assert line > 10


def test_a_cache_that_is_damaged_or_cannot_be_written_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)

    def hits():
        compiled = kernel(_double)
        assert compiled(21) == 42
        return sum(compiled.stats.cache_hits.values())

    assert [hits(), hits()] == [0, 1]
    files = list(tmp_path.rglob("*.nb?"))
    for path in files:
        path.write_bytes(b"")
        assert [hits(), hits()] == [0, 1]
    for path in files:
        path.unlink()
        path.mkdir()
    assert [hits(), hits()] == [0, 0]
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)  # Other machine code gets other files.
    assert [hits(), hits()] == [0, 1]


def _double(number):
    return 2 * number


def test_a_new_process_compiles_no_radial_function_again():
    script = """
        from numba.core import event
        import fastbasis as fb
        with event.install_recorder("numba:compile") as compiled:
            fb.Radial("matern32", [0.0], 1.0)([0.5])
        print(len(compiled.buffer))
    """
    fb.Radial("matern32", [0.0], 1.0)([0.5])
    assert run_python(script) == "0"


def test_bounds_checks_change_no_result_and_their_errors_are_raised():
    script = """
        import numpy as np
        import fastbasis as fb
        from fastbasis.gram.routes import forced
        from fastbasis.kernels.program import Program
        from fastbasis.kernels.runner import total
        from fastbasis.kernels.sums.dense import add_gram

        rng = np.random.default_rng(0)
        X = np.column_stack([rng.uniform(size=3000), rng.integers(5, size=(3000, 2))])
        y = X[:, 0] + X[:, 1] ** 2 - X[:, 2]
        with forced("sparse"):
            model = fb.fit(fb.Spline(20).on(0) + fb.Categorical().on(1, 2), X, y, alpha=0)
        assert np.allclose(model.predict(X), y)

        program = Program(1)
        add_gram(program, program.columns, n_targets=1)
        try:
            total(program, [X[:, :1]], (1, 1))  # The matrix of sums is too small.
        except IndexError:
            print("raised")
    """
    assert run_python(script, NUMBA_BOUNDSCHECK="1") == "raised"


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

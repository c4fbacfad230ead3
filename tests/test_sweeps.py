"""Sweeps in turn, in threads, in processes and on a local Dask cluster."""

import io
import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import control as ct
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import iqc_control as iqc

GRID = {"least": [1, 2.5, 4], "gain": np.array([1.0, 3.0])}


def worst_gain(least, gain):
    """The gain of gain / (s + a) for a in [least, 3] is gain / least. There is no such range for least > 3."""
    return iqc.interconnect(iqc.tf([gain], [1, iqc.Parameter(least, 3, name="a")])).gain()


def blas_threads(point):
    return max(library["num_threads"] for library in threadpool_info())


class Stubborn(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def troubled(kind):
    if kind == "stubborn":
        raise Stubborn(1, 2)  # it does not survive pickling
    if kind == "exit":
        sys.exit("goodbye")
    if kind == "interrupt":
        raise KeyboardInterrupt
    if kind == "death":
        os._exit(1)
    return threading.Lock() if kind == "unpicklable" else len(kind)


def processes(workers):
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    return ProcessPoolExecutor(workers, mp_context=context)


def check(swept):
    truth = np.outer([1, 0.4, np.nan], GRID["gain"])
    np.testing.assert_allclose(swept.bound, truth, rtol=2e-3)
    np.testing.assert_allclose(swept.attained, truth, rtol=1e-6)
    assert swept.certified.tolist() == [[True, True], [True, True], [False, False]]
    assert list(swept.errors) == [(2, 0), (2, 1)] and swept.outcomes[2, 0] is None and not swept.interrupted
    assert swept.errors[2, 1].kind == "ValueError" and "worst_gain" in swept.errors[2, 1].traceback
    assert swept.point((2, 1)) == {"least": 4, "gain": 3.0}
    assert swept.outcomes[1, 1].verify() and swept.outcomes[1, 1].witness.named == {"a": 2.5}
    assert "4 of 6 certified, 2 failed" in repr(swept) and "lo <= hi" in repr(swept)


def test_in_turn_and_silently(capsys):
    swept = iqc.sweep(worst_gain, **GRID)
    check(swept)
    check(pickle.loads(pickle.dumps(swept)))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, processes])
def test_on_a_pool_with_one_blas_thread_each(pool):
    with threadpool_limits(2), pool(2) as executor:
        before = blas_threads(0)
        executor.submit(int).result()  # the workers start with two threads
        assert iqc.sweep(blas_threads, executor, point=range(4)).bound.tolist() == [1] * 4
        assert blas_threads(0) == before
        check(iqc.sweep(worst_gain, executor, **GRID))


def test_overlapping_sweeps_give_the_blas_threads_back():
    second_in, first_out = threading.Event(), threading.Event()

    def first(x):
        later = pool.submit(iqc.sweep, second, pool, x=[0])
        return later if second_in.wait(10) else None

    def second(x):
        second_in.set()
        return first_out.wait(10)

    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = blas_threads(0)
        later = iqc.sweep(first, pool, x=[0])[0]
        first_out.set()
        assert later.result()[0] and blas_threads(0) == before


@pytest.mark.parametrize("index", [0, (0, 0, 0), (0.5, 0), (0, 7)])
def test_an_index_that_is_no_point(index):
    with pytest.raises(IndexError):
        iqc.sweep(lambda a, b: 0, a=[1], b=[1]).point(index)


def test_on_a_dask_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        check(iqc.sweep(worst_gain, client.get_executor(), **GRID))
        assert iqc.sweep(lambda key: 2 * key, client.get_executor(), key=[1, 1, 2]).bound.tolist() == [2, 2, 4]
        assert len(set(iqc.sweep(lambda run: os.urandom(8), client.get_executor(), run=[1, 1, 1]))) == 3
        with pytest.raises(TypeError, match="get_executor"):
            iqc.sweep(worst_gain, client, **GRID)


def test_a_dead_worker_and_awkward_failures_lose_no_finished_point():
    with processes(1) as executor:
        kinds = ["a", "stubborn", "exit", "unpicklable", "abc", "death", "never run"]
        swept = iqc.sweep(troubled, executor, kind=kinds)
        np.testing.assert_array_equal(swept.bound, [1, np.nan, np.nan, np.nan, 3, np.nan, np.nan])
        expected = ["Stubborn", "SystemExit", "TypeError", "BrokenProcessPool", "BrokenProcessPool"]
        assert [failure.kind for failure in swept.errors.values()] == expected
        assert iqc.sweep(troubled, executor, kind=["a"]).errors[0,].kind == "BrokenProcessPool"


@pytest.mark.parametrize("pool", [None, ThreadPoolExecutor, processes])
def test_an_interrupt_returns_what_had_finished(pool):
    executor = pool and pool(1)
    swept = iqc.sweep(troubled, executor, kind=["a", "ab", "interrupt", "abc"])
    if executor:
        executor.shutdown()
    assert swept.interrupted and swept.bound[:2].tolist() == [1, 2]
    assert swept.errors[2,].kind == "KeyboardInterrupt"


def test_an_executor_that_is_shut_down_midway():
    executor, submitted = ThreadPoolExecutor(1), threading.Event()

    def values(x):
        submitted.wait(0.2)
        executor.shutdown(wait=False, cancel_futures=True)
        return x

    swept = iqc.sweep(values, executor, x=[5, 6, 7])
    assert swept.outcomes.tolist() == [5, None, None] and not swept.interrupted


def test_values_reach_the_function_as_they_were_given():
    systems, seen = [ct.tf(1, [1, 1]), ct.ss(-2, 1, 1, 0)], []
    swept = iqc.sweep(lambda **point: seen.append(point) or (1, 2), G=systems, n=(2**70, 1.5), pair=iter([[1, 2]]))
    assert seen[1] == {"G": systems[0], "n": 1.5, "pair": [1, 2]} and seen[2]["G"] is systems[1]
    assert seen[0]["n"] == 2**70 and swept.outcomes[0, 0, 0] == (1, 2) and np.isnan(swept.bound).all()
    assert iqc.sweep(partial(pow, exp=2), base=range(3)).bound.tolist() == [0, 1, 4]


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    iqc.sweep(troubled, kind=["a", "b"])
    assert "0/2" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        ({}, ValueError, "at least one keyword"),
        ({"least": [1], "gian": [1]}, TypeError, "gian"),
        ({"least": 1, "gain": [1]}, TypeError, r"least=\[1\]"),
        ({"least": {1: 2}, "gain": [1]}, TypeError, "not a dict"),
        ({"least": [], "gain": [1]}, ValueError, "least has no values"),
        ({"least": range(10**4), "gain": range(10**4)}, ValueError, "too many points"),
        ({"least": range(10**12), "gain": [1]}, ValueError, "too many points"),
    ],
)
def test_mistakes(grid, error, message):
    with pytest.raises(error, match=message):
        iqc.sweep(worst_gain, **grid)


def test_a_pickled_result_leaves_its_caches_behind():
    result = worst_gain(1, 2)
    size = len(pickle.dumps(result))
    _ = result.loop.response, result.witness.system, result.loop.nominal()
    assert len(pickle.dumps(result)) == size < 10_000


def test_closures_and_systems_travel_to_processes_and_back():
    G = ct.ss(-1, 1, 1, 0)
    with processes(1) as executor:
        swept = iqc.sweep(function=lambda K: ct.feedback(G, K), executor=executor, K=[G, 3])
    assert [closed.dcgain() for closed in swept] == pytest.approx([0.5, 0.25])
    assert len(swept) == 2 and swept[1].nstates == 1 and "2 points" in repr(swept)

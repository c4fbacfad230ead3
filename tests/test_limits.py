"""Each limit refuses within 2 GiB, and what is inside it fits there."""

import os
import subprocess
import sys
import tracemalloc

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control.interconnection import time_varying
from iqc_control.io import files
from iqc_control.numerics.limits import LIMITS

BEYOND_LIMITS = """
import resource, time
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import control as ct, numpy as np, iqc_control as iqc

def lags(states, block, dt=0):
    B, C = np.ones((states, block.nw + 1)), np.ones((block.nv + 1, states))
    return iqc.Feedback(ct.ss(np.eye(states) * (0.5 if dt else -1), B * 1e-4, C, 0, dt), block)

p, k = iqc.Parameter(-1, 1), iqc.Parameter(1, 2, name="k")
wide = iqc.Sector(0, 1, size=50)
for ask in [
    lambda: lags(3001, p).analyze(),
    lambda: lags(1, iqc.Parameter(-1, 1, size=101)).analyze(),
    lambda: lags(61, p).gain(engine="direct"),
    lambda: lags(1001, p).h2(),
    lambda: lags(1001, p).peak(amplitude=1),
    lambda: lags(1001, p).step_info(),
    lambda: lags(61, iqc.Saturation(1)).region(),
    lambda: lags(1, iqc.Delay(3001, min=3001), 1).gain(),
    lambda: lags(1, iqc.Delay(10**9, min=10**9), 1).robust_performance(),
    lambda: lags(1, iqc.Delay(10**9, min=10**9), 1).step_info(basis=iqc.Basis()),
    lambda: lags(1, iqc.Periodic(-1, 1, 501), 1).analyze(),
    lambda: lags(1, p).sample(100_001),
    lambda: iqc.TimeVarying([lags(1, p, 1).G] * 100_001),
    lambda: iqc.TimeVarying([lags(101, p, 1).G]),
    lambda: iqc.TimeVarying([lags(100, p, 1).G] * 100_000),
    lambda: iqc.Feedback(iqc.TimeVarying([lags(60, p, 1).G], periodic=True), p).gain(),
    lambda: iqc.Feedback(iqc.TimeVarying([lags(1, wide, 1).G] * 1000), wide).gain(),
    lambda: lags(1, p).gain_curve(np.arange(1e6)),
    lambda: lags(1, p).mu(np.arange(1e6)),
    lambda: iqc.Polytope(np.arange(513.0).reshape(-1, 1, 1)),
    lambda: iqc.Basis(-np.arange(1, 26)),
    lambda: iqc.Basis(lags=129),
    lambda: k**101,
    lambda: ct.c2d(iqc.ss(-1e9 * k, 1, 1, 0), 1),
]:
    start = time.process_time()
    try:
        print("answered", repr(ask()).replace("\\n", " ")[-200:], end=" ")
    except ValueError as error:
        print("refused", error, end=" ")
    print(time.process_time() - start, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is that of Linux")
def test_each_limit_refuses_within_2_gib():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-c", BEYOND_LIMITS], capture_output=True, text=True, env=environment, timeout=150
    )
    assert run.returncode == 0, run.stderr
    assert all(line.startswith("refused") for line in run.stdout.splitlines()), run.stdout


ROOM = 1.5 * 2**30
"""What the imports leave of 2 GiB."""
P = iqc.Parameter(-1, 1)


def peak_memory(call):
    tracemalloc.start()
    try:
        assert call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def plant(states, dt=0):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(states, states)) / np.sqrt(states)
    B, C = rng.normal(size=(states, 2)) * 0.2 / np.sqrt(states), rng.normal(size=(2, states))
    return ct.ss(0.6 * A if dt else A - 1.3 * np.eye(states), B, C, 0, dt)


def test_the_memory_of_a_gain_scales_to_within_the_limit():
    """It is a n² + b n, and two sizes give both."""
    small, large = (peak_memory(iqc.Feedback(plant(n), P).gain) / n + 8 * 2 * n for n in (150, 300))  # G is there twice
    assert (small + (large - small) / 150 * (LIMITS["states"] - 150)) * LIMITS["states"] < ROOM


@pytest.mark.parametrize("states, steps, periodic", [(25, 20, False), (15, 2, True)])
def test_the_memory_of_a_plant_in_steps_scales_to_within_the_limit(states, steps, periodic):
    loop = iqc.Feedback(iqc.TimeVarying([plant(states, 1)] * steps, periodic), P)
    entries = (steps + periodic * states**2 / 4) * (states + 2) ** 2
    assert peak_memory(lambda: loop.gain(basis=iqc.Basis(), tol=0.3)) / entries * time_varying.MOST_ENTRIES < ROOM


def test_the_memory_of_samples_scales_to_within_the_limits():
    assert peak_memory(lambda: iqc.Feedback(plant(30), P).sample(100, 0)) / 100 * 1e5 < ROOM


@pytest.mark.parametrize("item", ["[]", "{}", "0.5", '"ab"'])
def test_the_memory_of_reading_scales_to_within_the_limits(item, tmp_path, monkeypatch):
    (path := tmp_path / "proof.json").write_text(text := f"[{','.join([item] * 10_000)}]")

    def refused(match):
        with pytest.raises(ValueError, match=match) as error:
            iqc.load(path)
        return error

    refused("not a proof")
    share = files.MOST_ITEMS / sum(map(text.count, ",[{"))
    assert peak_memory(lambda: refused("not a proof")) * share < ROOM
    monkeypatch.setattr(files, "MOST_ITEMS", 9_000)
    assert refused("too many numbers and lists")

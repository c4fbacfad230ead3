"""How much faster a sweep runs on two worker processes than on one. Run it on an idle machine."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import control as ct
import numpy as np

import iqc_control as iqc


def worst_gain(kp: float, kd: float) -> iqc.Result:
    """A PD loop around an uncertain mass, with a delay."""
    mass, friction = iqc.Parameter(0.8, 1.2, name="mass"), iqc.Parameter(0.5, 1.5, name="friction")
    parts = [
        iqc.tf([1], [mass, friction, 0], inputs="force", outputs="y"),
        ct.tf([-kd - 0.05 * kp, -kp], [0.05, 1], inputs="y", outputs="u"),
        iqc.Delay(0.05, inputs="u", outputs="late"),
        ct.summing_junction(["late", "d"], "force"),
    ]
    return iqc.interconnect(parts, inputs="d", outputs="y").gain()


def seconds(workers: int) -> float:
    """The wall time of a sweep, once the workers have started and imported the toolbox."""
    with ProcessPoolExecutor(workers) as pool:
        iqc.sweep(worst_gain, pool, kp=[1, 2], kd=[1, 2])
        start = time.perf_counter()
        swept = iqc.sweep(worst_gain, pool, kp=np.linspace(1, 8, 8), kd=np.linspace(1, 4, 8))
        elapsed = time.perf_counter() - start
    assert swept.certified.all(), swept
    return elapsed


if __name__ == "__main__":
    runs = [(seconds(1), seconds(2)) for _ in range(3)]
    one, two = (statistics.median(times) for times in zip(*runs, strict=True))
    print(f"64 points: {one:.2f} s on one worker, {two:.2f} s on two, {one / two:.2f} times as fast")

"""Time mu() on five models beside slycot.ab13md, on the same 200 frequencies each.

    python benchmarks/mu_curves.py [--full]

ab13md is slow, so by default it is timed on every tenth frequency, and its time is scaled up. It cannot tie the
uses of a real parameter together, so each use is a parameter of its own there. It gives no proof and no lower bound.
"""

import argparse
import time

import numpy as np
import slycot
from engineering_models import MODELS
from threadpoolctl import threadpool_limits


def ab13md(loop, omega):
    radii = np.repeat([block.radius for block in loop.blocks], [block.nv for block in loop.blocks])
    M, ones = loop.response(1j * omega)[:, : loop.nv, : loop.nw] * radii, np.ones(loop.nv, int)
    return np.array([slycot.ab13md(one, ones, ones)[0] for one in M])


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true", help="run ab13md on every frequency")
    some = slice(None) if parser.parse_args().full else slice(5, None, 10)
    print(
        "| model | channels | ours | ab13md | ratio | our bound over theirs, at most | gap at the peak | median gap |"
    )
    print("|---" * 8 + "|")
    totals = np.zeros(2)
    for name, model in MODELS.items():
        loop = model.loop()
        sizes = abs(loop.response.poles)
        omega = np.geomspace(sizes.min() / 10, sizes.max() * 10, 200)
        (curve, ours), (bounds, theirs) = timed(loop.mu, omega), timed(ab13md, loop, omega[some])
        theirs *= len(omega) / len(bounds)
        totals += ours, theirs
        with np.errstate(divide="ignore"):
            share, gaps = (curve.bound[some] / bounds)[bounds > 1e-3 * curve.bound.max()], curve.bound / curve.attained
        peak, median = curve.bound.max() / curve.attained.max() - 1, np.median(gaps) - 1
        times = f"{ours:.1f} s | {theirs:.1f} s | {theirs / ours:.1f}x"
        print(f"| {name} | {loop.nv} | {times} | {share.max(initial=0):.2f} | {peak:.1%} | {median:.1%} |", flush=True)
    print(f"| all | | {totals[0]:.1f} s | {totals[1]:.0f} s | {totals[1] / totals[0]:.1f}x | | | |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

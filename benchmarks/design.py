"""Synthesis on published problems, beside dkpy: python benchmarks/design.py FOLDER [NAME ...] [--dkpy PYTHON].

FOLDER holds cases/design.json, and under models/ the plants that a case names. PYTHON is an interpreter that has dkpy;
it may be this one, after `pip install -e ".[benchmark]"`. Both controllers are then judged by mu on dkpy's grid.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import control as ct
import numpy as np
import slycot

GRID = np.logspace(-3, 3, 61)
PATIENCE = 600  # seconds for one run of dkpy


def cases(folder):
    return {case["id"]: case for case in json.loads((folder / "cases/design.json").read_text())}


def plant(folder, case):
    data = np.load(folder / f"models/{case['model']}.npz") if "model" in case else case
    return ct.ss(*(np.array(data[key]) for key in "ABCD"))


def blocks(case):
    import iqc_control as iqc

    return [getattr(iqc, spec["kind"])(**{k: v for k, v in spec.items() if k != "kind"}) for spec in case["blocks"]]


def for_dkpy(case):
    """The case as dkpy can take it, with its one real parameter as complex. It picks its own order."""
    shapes = [spec.get("shape") for spec in case["blocks"]]
    if case["order"] is not None or not any(shapes) or any(spec.get("size", 1) > 1 for spec in case["blocks"]):
        return None
    complex_blocks = [{"kind": "Dynamics", "bound": 1, "shape": shape or [1, 1]} for shape in shapes]
    return case | {"blocks": complex_blocks, "objective": "robust_performance"}


def by_us(folder, case):
    import iqc_control as iqc

    problem, synthesize = (plant(folder, case), blocks(case), case["measurements"], case["controls"]), iqc.synthesize
    start = time.process_time()
    return synthesize(*problem, case["order"], case["objective"], progress=False), time.process_time() - start


def by_dkpy(folder, case):
    """Three D-K iterations with scalings of order 4 on 61 frequencies, as in dkpy's first example."""
    import dkpy

    P, ny, nu = plant(folder, case), case["measurements"], case["controls"]
    shapes = [spec["shape"] for spec in case["blocks"]]
    shapes.append([P.ninputs - nu - sum(w for w, _ in shapes), P.noutputs - ny - sum(v for _, v in shapes)])
    structure = [dkpy.ComplexFullBlock(w, v) for w, v in shapes]
    iteration = dkpy.DkIterFixedOrder(
        dkpy.HinfSynSlicot(), dkpy.SsvLmiBisection(n_jobs=None), dkpy.DScaleFitSlicot(), n_iterations=3, fit_order=4
    )
    start = time.process_time()
    K = iteration.synthesize(P, ny, nu, GRID, structure)[0]
    print(json.dumps({"seconds": time.process_time() - start, "K": [M.tolist() for M in (K.A, K.B, K.C, K.D)]}))


def beside(python, folder, case):
    """A row of the second table."""
    command = [python, __file__, folder, case["id"], "--as-dkpy"]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    except subprocess.TimeoutExpired:
        return f"| {case['id']} | no answer in {PATIENCE} s | | |"
    except subprocess.CalledProcessError as error:
        return f"| {case['id']} | {error.stderr.strip().splitlines()[-1]} | | |"
    found, (design, seconds) = json.loads(run.stdout.splitlines()[-1]), by_us(folder, case)
    cells = [
        f"{mu_on_grid(plant(folder, case), K, case):.4f}, {K.nstates} states, {spent:.1f} s"
        for K, spent in ((ct.ss(*found["K"]), found["seconds"]), (design.controller, seconds))
    ]
    return f"| {case['id']} | {' | '.join(cells)} | {found['seconds'] / seconds:.0f}x |"


def mu_on_grid(P, K, case):
    """SLICOT's upper bound. The blocks are square, and zeros make the performance channel so."""
    sizes, nu, ny, values = [spec["shape"][0] for spec in case["blocks"]], K.noutputs, K.ninputs, []
    for G, gain in zip(*(np.moveaxis(part(1j * GRID, squeeze=False), 2, 0) for part in (P, K)), strict=True):
        M = G[:-ny, :-nu] + G[:-ny, -nu:] @ gain @ np.linalg.solve(np.eye(ny) - G[-ny:, -nu:] @ gain, G[-ny:, :-nu])
        M = np.pad(M, [(0, max(M.shape) - size) for size in M.shape])
        values.append(slycot.ab13md(M, np.array([*sizes, len(M) - sum(sizes)]), np.full(len(sizes) + 1, 2))[0])
    return max(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dkpy", metavar="PYTHON")
    parser.add_argument("--as-dkpy", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    known = cases(given.folder)
    if given.as_dkpy:
        by_dkpy(given.folder, for_dkpy(known[given.names[0]]))
        return
    chosen, times = [known[name] for name in given.names or known if known[name]["order"] != "pid"], []
    print("| Problem | Proven | Best known | States | Time |\n|---|---|---|---|---|")
    for case in chosen:
        design, seconds = by_us(given.folder, case)
        times.append(seconds)
        cells = f"{design.result.bound or np.nan:.5g} | {case['target']:.5g} | {design.controller.nstates}"
        print(f"| {case['id']} | {cells} ({case['reference_order']}) | {seconds:.1f} s |", flush=True)
    print(f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s", file=sys.stderr)
    if given.dkpy:
        print("\n| Problem | dkpy | Ours | Faster |\n|---|---|---|---|")
        for case in filter(None, map(for_dkpy, chosen)):
            print(beside(given.dkpy, given.folder, case), flush=True)


if __name__ == "__main__":
    main()

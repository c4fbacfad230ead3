"""Synthesis on published problems, beside dkpy: python benchmarks/design.py FOLDER [NAME ...] [--dkpy PYTHON].

FOLDER holds cases/design.json, and under models/ the plants that a case names. PYTHON is an interpreter that has dkpy;
it may be this one, after `pip install -e ".[benchmark]"`. Its figure is mu on its own grid, and no proof.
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
    """The cells of the table for dkpy, which takes only complex blocks and picks its own order."""
    if not python or case["order"] is not None or {spec["kind"] for spec in case["blocks"]} != {"Dynamics"}:
        return ""
    command = [python, __file__, folder, case["id"], "--as-dkpy"]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    except subprocess.SubprocessError as error:
        return f" {type(error).__name__} |"
    found = json.loads(run.stdout.splitlines()[-1])
    K = ct.ss(*found["K"])
    return f" {mu_on_grid(plant(folder, case), K, case):.4f}, {K.nstates} states, {found['seconds']:.0f} s |"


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
        return by_dkpy(given.folder, known[given.names[0]])
    import iqc_control as iqc

    print("| Problem | Proven | Best known | States | Time |" + " dkpy |" * bool(given.dkpy))
    times = []
    for name in given.names or [name for name, case in known.items() if case["order"] != "pid"]:
        case, start = known[name], time.process_time()
        problem = plant(given.folder, case), blocks(case), case["measurements"], case["controls"]
        design = iqc.synthesize(*problem, case["order"], case["objective"], progress=False)
        times.append(time.process_time() - start)
        cells = f"{design.result.bound or np.nan:.5g} | {case['target']:.5g} | {design.controller.nstates}"
        print(f"| {name} | {cells} | {times[-1]:.1f} s |" + beside(given.dkpy, given.folder, case), flush=True)
    print(f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s", file=sys.stderr)
    return None


if __name__ == "__main__":
    main()

"""For each kind of block, the share of seeded random loops whose bound is within 5% of the witness.

Run as `python benchmarks/gaps.py [loops] [kind ...]`. "Before" is the best that one quadratic storage proves. Loops
without a witness, such as those with an infinite margin, are left out.
"""

import sys
import time
from unittest import mock

import numpy as np
from random_loops import BLOCKS, random_loop

from iqc_control.analysis import switching

CLOSE = 1.05


def is_close(result, attained):
    """Whether the bound is within 5% of the worst value that either search has attained."""
    if not result.bound:
        return False
    return min(attained) < CLOSE * result.bound if result.question == "margin" else result.bound < CLOSE * max(attained)


def cell(kind, dt, question, loops):
    """The shares before and after, and the seconds of each."""
    close, seconds = [], np.zeros(2)
    for seed in range(loops):
        rng = np.random.default_rng(seed)
        loop, results = random_loop(rng, [kind], "plain", int(rng.integers(2, 5)), dt, 0.8).loop, []
        for k, ports in enumerate([lambda loop: (), switching.switching_ports]):
            if not k or switching.switching_ports(loop):
                with mock.patch.object(switching, "switching_ports", ports):
                    start = time.process_time()
                    result = getattr(loop, question)()
                    spent = time.process_time() - start
            results.append(result)
            seconds[k] += spent
        if attained := [result.attained for result in results if result.attained]:
            close.append([is_close(result, attained) for result in results])
    if len(close) < loops / 4:
        raise ValueError("too few loops have a witness")
    return 100 * np.mean(close, axis=0), seconds / loops


def main(loops=20, *kinds):
    print("| Block | margin, discrete | gain, discrete | margin, continuous | gain, continuous | seconds a question |")
    print("|---" * 6 + "|")
    for kind in kinds or (name for name in BLOCKS if name not in ("Constraint", "unbounded Sector")):
        texts, times = [], []
        for dt, question in ((1, "margin"), (1, "gain"), (0, "margin"), (0, "gain")):
            try:
                (before, after), seconds = cell(kind, dt, question, int(loops))
            except ValueError:  # or the block cannot grow
                texts.append("")
                continue
            texts.append(f"{before:.0f}%" + f" to {after:.0f}%" * bool(after != before))
            times.append(seconds)
        before, after = np.mean(times or [(0, 0)], axis=0)
        print(
            f"| {kind} | {' | '.join(texts)} | {before:.2f}{f' to {after:.2f}' * bool(after != before)} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Ask random questions of seeded random loops, and hold every answer against drawn members and the exact check.

    python benchmarks/soak.py [COUNT] [--first SEED] [--workers N] [--only QUESTION] [--variants] [--written]

With --written the loops are physical models in equations. python-control and simulations judge bounds and witnesses.

The exit status is 0 only if no certificate is false, nothing crashes, and under 1% of the easy loops stay unproven.
A loop is easy if the small-gain test proves it stable with a factor of two to spare. Each search also tries a
claim beyond its witness, so that a false IQC cannot hide behind it.
"""

import argparse
import json
import math
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
import scipy.linalg
import simulated
import stepped_plants as stepped
import written_questions as written
from random_loops import BLOCKS, PLANTS, VARIANTS, norm, random_loop
from written_models import moves

import iqc_control as iqc
from iqc_control.search.answer import REFUTED
from iqc_control.search.driver import uncapped

QUESTIONS = ("analyze", "hard", "margin", "gain", "rate", "h2", "peak", "region")
ALL = tuple(dict.fromkeys([*QUESTIONS, *written.KINDS, *written.DESIGNS, "step by step"]))
SHARES = np.array([3, 2, 4, 4, 3, 1, 1, 1])
DEVICES = ("Saturation", "Deadzone", "RateLimit")
WITHOUT_RATE = ("Dynamics", "NormBounded", "Constraint", "RateLimit")
REFUSALS = ("no size that could", "the hold cannot be bounded", "too many block channels")
"""The stated limits that a written model may meet."""
FEW_WEIGHTS = 300  # the exact check of a cover with more takes seconds
STEPPED = 16  # one written seed in this many is a plant that is given step by step
EVERY = 7  # one seed in this many has one of the VARIANTS


class Outcome(NamedTuple):
    seed: int
    question: str
    verdict: str
    easy: bool
    seconds: float
    note: str
    judging: float = 0.0
    """The seconds that went into judging the answer."""


def case(seed, only=None, variants=False):
    """The question, the loop and a description, for one seed."""
    rng = np.random.default_rng(seed)
    question = str(rng.choice(QUESTIONS, p=SHARES / SHARES.sum()))
    question = only or question
    choices = [name for name in BLOCKS if question != "rate" or name not in WITHOUT_RATE]
    names = [str(name) for name in rng.choice(choices, rng.choice([1, 1, 1, 2, 2, 3]))]
    if question == "region":
        names[0] = str(rng.choice(DEVICES))
    if variants or seed % EVERY == EVERY - 1:
        variant = str(np.random.default_rng([seed, 1]).choice([*VARIANTS, "again", "again"]))
        names = [*names[: 2 if variant == "again" or question == "region" else -1], variant]
    if question == "margin" and set(names) <= {*DEVICES, "unbounded Sector", "dead time", "again"}:
        names.append("Parameter")
    kind = str(rng.choice(PLANTS[: -1 if question == "region" else None]))
    dt, states, size = float(rng.choice([0, 0.1])), int(rng.integers(1, 9)), float(rng.choice([0.5, 0.5, 0.95, 1.5, 3]))
    drawn = random_loop(rng, names, kind, states, dt, size, int(rng.choice([1, 1, 2])), sparse=seed % 4 == 3)
    return question, drawn, f"{kind}, {states} states, dt={dt:g}, size {size:g}, {names}"


def network(loop, members):
    """The loop with one member for each entry of its `delta`."""
    dt, parts = loop.G.dt, []
    for block, member in zip(loop.delta, members, strict=True):
        if isinstance(block, iqc.Delay):
            parts.append(networks.delay(member, dt, block.size))
        elif isinstance(block, iqc.SampleHold):
            parts.append(networks.hold(member, block.size))
        else:
            device = (
                type(block).__name__ in DEVICES and moves(member) and not getattr(member, "x", np.zeros(0)).size > 3
            )
            parts.append(networks.device(block, dt) if device else networks.gain(member, block.nv))
    return networks.Network.around(networks.gain(loop.G), parts, dt)


def linear_value(question, closed, omega):
    """The value of a constant member, and its slowest pole's decay as a share of the fastest pole's speed."""
    A, B, C, D = closed.frozen()
    A, scale = scipy.linalg.matrix_balance(A, permute=False) if len(A) else (A, A)
    B, C, poles = B / scale.diagonal()[:, None], C[closed.nu :] @ scale, np.linalg.eigvals(A)
    slowest = abs(poles).max(initial=0) if closed.dt else -poles.real.max(initial=-math.inf)
    stable = 1 - slowest if closed.dt else slowest / abs(poles).max(initial=1e-300)
    return measure(question, A, B, C, D[closed.nu :], closed.dt, slowest, omega) if stable > 0 else None, stable


def omega_of(result):
    """A frequency that matters, per time unit or step."""
    found = getattr(result.witness, "frequency", None)
    return found * (result.loop.G.dt or 1) if found and found < math.inf else 1.0


def holds(block, member, dt):
    """A witness's all-passes may be too stiff for `control.linfnorm`, so a grid about their poles stands in."""
    if not hasattr(member, "poles"):
        return block.contains(member, dt)
    poles = (member.poles() - 1) / (member.poles() + 1) if dt else member.poles()
    s = 1j * np.outer(abs(poles), np.geomspace(0.01, 100, 9)).ravel()
    responses = member((1 + s) / (1 - s) if dt else s, squeeze=False).transpose(2, 0, 1)
    return (poles.real < 0).all() and np.linalg.norm(responses, 2, axis=(1, 2)).max(initial=0) <= block.bound


def false_witness(result):
    """What is false about the witness, if anything."""
    loop, question, attained, members = result.loop, result.question, result.attained, result.witness.values
    factor = (attained if question == "margin" and attained else 1) * (1 + 1e-5)  # a slow all-pass rounds so much
    if any(member is None for member in members) or factor > 1e3:
        return None
    for block, member in zip(loop.delta, members, strict=True):
        if type(block).__name__ not in DEVICES and not holds(block.grown(factor), member, loop.G.dt):
            return f"the witness's {member} is outside {block}"
    lags = [x for block, x in zip(loop.delta, members, strict=True) if isinstance(block, iqc.Delay) and not moves(x)]
    omega = abs(loop.G.poles()).max(initial=1) if question in ("h2", "peak") else omega_of(result)
    if any(lag > 200 if loop.G.dt else lag * omega > 8 for lag in lags):  # too many states, or beyond the approximant
        return None
    if (closed := network(loop, members)).schedules or closed.nonlinear:
        return simulated.false_witness(closed, question, result, omega_of(result), attained)
    if closed.ill_posed():
        return None
    value, stable = linear_value(question, closed, omega_of(result))
    error = 1e-3 if lags and not loop.G.dt else 1e-6
    if (question == "margin" and attained is not None) or "is unstable or" in result.reason:
        return stable > error and f"the witness is stable by {stable}"
    short = value is not None and attained and not within(question, attained, value, 10 * error)
    return short and f"the witness reaches {value}, not {attained}"


def refutation(result, rng):
    """What is false about a certified result, if anything."""
    loop, question, bound, dt = result.loop, result.question, result.bound, result.loop.G.dt
    if result.attained is not None and not within(question, result.attained, bound):
        return f"attained {result.attained} is past the bound {bound}"
    blocks = [block.grown(min(bound, 20)) for block in loop.delta] if question == "margin" else loop.delta
    approximate = not dt and any(isinstance(block, iqc.Delay) for block in blocks)
    if approximate and "rate" in question:  # an approximant's poles are not the delay's
        question = "stability"
    simulations = 2
    for k in range(12):
        drawn = {
            block.name or i: block.draw(rng, dt) if k % 2 or question == "region" else corner(block, rng, dt)
            for i, block in enumerate(blocks)
        }
        members = [drawn[block.name or i] for i, block in enumerate(blocks)]
        if any(member is None for member in members) or (not simulations and any(map(moves, members))):
            continue
        if question == "region":
            simulations, start = simulations - 1, rng.normal(size=loop.G.nstates)
            start = start if k or result.witness is None else result.witness.initial_state
            start = start / (math.sqrt(start @ result.ellipsoid @ start) or 1e-3)
            found = simulated.false_region(network(loop, members), start, 1.0)
        elif any(map(moves, members)):
            simulations -= 1
            found = simulated.false_bound(network(loop, members), question, bound, omega_of(result), rng)
        else:
            value, stable = linear_value(question, network(loop, members), omega_of(result))
            false = stable <= 0 or (value is not None and not within(question, value, bound))
            found = false and f"the decay is {stable} and the value {value}, for the bound {bound}"
        if found:
            return f"{found} with {members}"
    return None


def corner(block, rng, dt):
    return block.member(np.clip(rng.uniform(-1, 2, block.freedom), 0, 1), dt)


def measure(question, A, B, C, D, dt, slowest, omega):
    if question == "gain":  # `control.linfnorm` may miss the peak of a badly scaled system
        point = np.exp(1j * omega) if dt else 1j * omega
        return max(norm(A, B, C, D, dt), np.linalg.norm(C @ np.linalg.solve(point * np.eye(len(A)) - A, B) + D, 2))
    if question in ("h2", "peak"):
        if not dt and abs(D).max() > 1e-9 * norm(A, B, C, D, dt):
            return math.inf
        solve = scipy.linalg.solve_discrete_lyapunov if dt else scipy.linalg.solve_continuous_lyapunov
        covariance = D @ D.T + (C @ solve(A, B @ B.T * (1 if dt else -1)) @ C.T if len(A) else 0)
        return math.sqrt(abs(covariance.trace() if question == "h2" else np.linalg.eigvalsh(covariance)[-1]))
    return slowest if "rate" in question else None


def within(question, value, bound, error=1e-6):
    lower = question in ("margin", "decay rate", "region")
    return value >= bound * (1 - error) if lower else value <= bound * (1 + error)


def lost(result):
    """What is wrong with a proof in the exact check, or after it was saved and loaded, if anything."""
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder, "proof.json"))
        loaded = iqc.load(path)
    if not (loaded.certified and (loaded.question, loaded.bound) == (result.question, result.bound)):
        return f"the saved proof loads as {loaded}"
    small = len(result.certificate.values) <= FEW_WEIGHTS or len(result.certificate.P)
    return "the exact check fails" if small and not loaded.verify(exact=True) else None


def run(seed, only=None, variants=False, effort=1.0):
    question, (loop, small_gain), text = case(seed, only, variants)
    return judged(
        Outcome(seed, question, "", small_gain <= 0.5, 0, text),
        lambda: loop.analyze("hard", effort=effort) if question == "hard" else getattr(loop, question)(effort=effort),
        lambda result, rng: (result.witness and false_witness(result)) or (result and refutation(result, rng)),
    )


def run_written(seed, only=None, effort=1.0):
    if only == "step by step" or (not only and seed % STEPPED == 0):
        return run_stepped(seed, effort)
    question, design = written.question_of(seed, only)
    try:
        case = written.written_case(seed, question, design)
    except Exception:  # it fits covers
        return Outcome(seed, design or question, "CRASH", False, 0, traceback.format_exc(-3))
    text = f"{question}, {case.model.text}, by {case.way} from {case.start} to {case.end}, {case.keywords}"
    return judged(
        Outcome(seed, design or question, "", False, 0, text),
        partial(written.ask, question, case, effort),
        partial(written.fault, question),
    )


def run_stepped(seed, effort):
    case = stepped.stepped_case(seed)
    outcome = Outcome(seed, "step by step", "", False, 0, f"{case[0]}, periodic={case[2]}, {case[3].block}")
    return judged(outcome, partial(stepped.ask, *case, effort), partial(stepped.fault, *case))


def judged(outcome, ask, find_fault):
    """The outcome with its verdict, its time and the reason."""
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="error"), uncapped():
            answer = ask()
            repr(result := getattr(answer, "result", answer))
        seconds = time.process_time() - start
        with warnings.catch_warnings(action="ignore"):
            fault = find_fault(answer, np.random.default_rng(outcome.seed)) or (result.certified and lost(result))
        verdict = "FALSE" if fault or result.reason == REFUTED else "proven" if result.certified else "unproven"
        note = fault or result.reason
    except Exception as error:
        refused = isinstance(error, ValueError) and any(text in str(error) for text in REFUSALS)
        verdict, note = ("refused", error) if refused else ("CRASH", traceback.format_exc(-3))
        seconds = time.process_time() - start
    easy = outcome.easy and not (outcome.question in ("h2", "peak") and "feedthrough" in str(note))
    return outcome._replace(
        verdict=verdict,
        easy=easy,
        seconds=seconds,
        note=f"{outcome.note}: {note}",
        judging=time.process_time() - start - seconds,
    )


def passed(outcomes):
    easy = [outcome.verdict for outcome in outcomes if outcome.easy]
    return not any(o.verdict.isupper() for o in outcomes) and easy.count("unproven") <= 0.01 * len(easy)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only", choices=ALL)
    parser.add_argument("--written", action="store_true", help="start from written models")
    parser.add_argument("--effort", type=float, default=1.0, help="of the questions")
    parser.add_argument("--log", type=Path, help="a file to which each outcome is added, as a line of JSON")
    parser.add_argument("--variants", action="store_true", help="give each loop a shared name, a dead time or the like")
    parser.add_argument("--slow", type=float, default=20, help="also list the cases that take more seconds than this")
    options = parser.parse_args()
    outcomes, seeds = [], range(options.first, options.first + options.count)
    one = run_written if options.written else partial(run, variants=options.variants)
    with ProcessPoolExecutor(options.workers) as pool:
        for o in (pool.map if options.workers > 1 else map)(
            partial(one, only=options.only, effort=options.effort), seeds
        ):
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(o), file=log)
            outcomes.append(o)
            if o.verdict.isupper() or (o.easy and o.verdict == "unproven") or o.seconds > options.slow:
                print(f"{o.verdict} seed {o.seed} {o.question} {o.seconds:.1f} s: {o.note}", flush=True)
    return report(outcomes)


def report(outcomes):
    """Print the table, and say whether the outcomes pass."""
    print(f"{'question':20}{'loops':>7}{'proven':>8}{'easy':>6}{'unproven':>10}{'median':>10}{'slowest':>9}")
    for question in (*ALL, "all"):
        if part := [o for o in outcomes if question in (o.question, "all")]:
            seconds, easy = [o.seconds for o in part], [o.verdict for o in part if o.easy]
            print(
                f"{question:20}{len(part):7}{sum(o.verdict == 'proven' for o in part):8}{len(easy):6}"
                f"{easy.count('unproven'):10}{1000 * np.median(seconds):7.0f} ms{max(seconds):7.1f} s"
            )
    verdicts = Counter(o.verdict for o in outcomes)
    print(f"{verdicts['FALSE']} false certificates, {verdicts['CRASH']} crashes")
    return passed(outcomes)


if __name__ == "__main__":
    sys.exit(not main())

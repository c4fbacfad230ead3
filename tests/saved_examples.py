"""Small results that hold every tag of the file format between them, for the tests that damage files."""

from dataclasses import replace

import control as ct
import numpy as np

import iqc_control as iqc
from iqc_control import algorithms
from iqc_control.analysis.envelope import EnvelopeQuestion
from iqc_control.kernel.check import certify
from iqc_control.search.answer import answer

NAMES = [
    "continuous parameter: gain",
    "continuous parameter slow: margin",
    "continuous delay slow: gain",
    "continuous delay arbitrary: at a rate",
    "continuous constraint hard: margin",
    "continuous Saturation: region",
    "continuous jump slopes",
    "discrete slopes odd taps",
    "discrete slopes best rate",
    "discrete delay: h2",
    "discrete delay slow: gain",
    "discrete periodic: gain",
    "discrete polytope constant: gain",
    "discrete sector: gain",
    "boxes",
    "saga with classes",
    "iag",
    "sgd noisy",
    "continuous rate limit: constant",
    "discrete deadzone: constant",
    "discrete region everywhere",
    "discrete borrowed: constant",
    "continuous own: constant",
    "passive sector: rate",
    "limit cycle",
    "heavy ball",
    "discrete norm: at a rate",
    "restated deviation alone: h2",
]
"""Files of format 1."""


def servo(*blocks, dt=0):
    """An uncertain lag under proportional control, with these blocks in its sensor."""
    plant = iqc.tf([2], [1, iqc.Parameter(1, 2, name="a")])
    plant = ct.c2d(plant, dt) if dt else plant
    for block in blocks:
        plant = block * plant
    parts = [iqc.ss(plant, inputs="u", outputs="y"), ct.summing_junction(["r", "-y"], "u")]
    return iqc.interconnect(parts, inputs="r", outputs="y")


def oscillator(*blocks):
    return iqc.Feedback(ct.ss([[0, 1], [-1, -1]], [[0, 0, 0], [1, 0.3, 1]], [[1, 0], [0, 1], [1, 0]], 0), blocks)


def spring():
    return iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 1.1, name="c"), 1]))


def rotor(block, periodic):
    steps = [ct.ss(a, [[0.3, 1]], [[1], [1]], 0, dt=1) for a in (0.5, -0.2, 0.8)]
    return iqc.Feedback(iqc.TimeVarying(steps, periodic), block)


def descent(f, step=0.5):
    return algorithms.method(lambda x: x - step * f.grad(x))


def splitting():
    A, B = algorithms.Monotone(0.5), algorithms.Cocoercive(1)
    return algorithms.method(lambda x: A.resolvent(x - 0.5 * B(x), 0.5))


def link(**chain):
    modes = [ct.ss(a, [[0.1, 1]], [[1], [1]], 0, dt=1) for a in (1.1, 0.2)]
    return iqc.JumpSystem(modes, iqc.Sector(-1, 1), **chain)


def unrouted(result):
    """With the theorem that its own rests on."""
    proof = result.certificate
    claim = replace(proof.claim.piece, loop=result.loop)
    return replace(result, certificate=certify(claim, proof.values, (proof.P, *proof.auxiliary), proof.choices))


def with_witness(result, *members):
    return replace(result, witness=iqc.Witness(result.loop, members))


FAST, SWINGING = (
    iqc.Parameter(-0.19, 0.19, rate=np.inf),
    ct.ss([[1.2, -0.7], [1, 0]], [[1, 1], [0, 0]], np.eye(2), 0, 1),
)
SECTOR = iqc.Sector(0.5, 0.8, name="sensor")
NEWER = {
    "cover": lambda: servo(iqc.Delay(0.3, name="T")).gain(engine="cells", tol=0.05),
    "cover of a polytope": lambda: servo(iqc.Polytope([[[1]], [[2]]], rate=0, name="P")).margin(engine="cells"),
    "h2": lambda: oscillator(iqc.Parameter(-0.8, 0.8), iqc.Sector(-1, 1)).h2(tol=0.05),
    "dead time": lambda: servo(iqc.Delay(0.3, min=0.2, name="T")).margin(tol=0.05, engine="frequency"),
    "dead steps": lambda: servo(iqc.Delay(2, min=2, name="T"), dt=0.1).rate(tol=0.05, engine="frequency"),
    "sample and hold": lambda: servo(iqc.SampleHold(0.2, name="S")).gain(tol=0.1, basis=iqc.Basis()),
    "copies": lambda: servo(SECTOR, SECTOR).gain(tol=0.1, basis=iqc.Basis()),
    "switching": lambda: iqc.Feedback(ct.tf(1, [1, 1, 2]), iqc.Parameter(0, 2, rate=np.inf), -1).margin(effort=0.1),
    "peak to peak": lambda: servo().peak(amplitude=2, tol=0.05, basis=iqc.Basis()),
    "step": lambda: servo().step_info(tol=0.05).settling_time,
    "disk margin": lambda: servo(iqc.Delay(0.3, min=0.2, name="T")).disk_margin("u", tol=0.05),
    "robust performance": lambda: servo(dt=0.1).robust_performance(tol=0.05),
    "phase margin": lambda: servo(dt=0.1).stability_margins("u", tol=0.05).phase,
    "band": lambda: servo().gain(band=(5, 10), tol=0.05),
    "band with a dead time": lambda: servo(iqc.Delay(2, min=1, name="T"), dt=0.1).gain(band=(5, 10), tol=0.05),
    "curve": lambda: servo().mu([0, 1], tol=0.05).result,
    "gain curve": lambda: servo().gain_curve([0, 1], tol=0.05).result,
    "delay margin": lambda: servo().stability_margins("u", tol=0.05).delay,
    "no delay": lambda: servo(iqc.Delay(0, name="T"), SECTOR).gain(tol=0.1, basis=iqc.Basis()),
    "sampling": lambda: iqc.Feedback(ct.tf(1, [1, 0]), iqc.SampleHold(1), -1).margin(tol=0.05, effort=0.1),
    "impulses": lambda: unrouted(oscillator(SECTOR, FAST).h2(tol=0.1, basis=iqc.Basis(), effort=0.01)),
    "peak": lambda: unrouted(oscillator(SECTOR, FAST).peak(tol=0.1, basis=iqc.Basis(), effort=0.01)),
    "envelope": lambda: answer(EnvelopeQuestion(loop := servo(), loop.time, iqc.Basis(), None)),
    "boxes of parameters": lambda: iqc.Feedback(
        ct.ss([[0, 1], [0, -0.4]], [[0, 0, 0], [-1, -1, 1]], [[0, 1], [1, 0], [1, 0]], 0),
        [iqc.Sector(0, 0.2), iqc.Parameter(1, 4)],
    ).gain(basis=iqc.Basis(), tol=0.3),
    "overshoot": lambda: spring().step_info(tol=0.05, effort=0.1, basis=iqc.Basis()).overshoot,
    "expanded": lambda: spring().step_info(tol=0.05, effort=0.1).overshoot,
    "peak near a reference": lambda: spring().peak(amplitude=1, tol=0.05, effort=0.1, basis=iqc.Basis()),
    "local gain": lambda: servo(iqc.Saturation(1, name="limit")).gain(energy=1, tol=0.05, basis=iqc.Basis()),
    "sequences": lambda: iqc.Feedback(SWINGING, FAST).gain(tol=0.05, effort=0.1),
    "periodic plant": lambda: rotor(iqc.Parameter(-1, 1), True).gain(tol=0.05),
    "periodic margin": lambda: rotor(iqc.Sector(-1, 1), True).margin(tol=0.05),
    "periodic rate": lambda: rotor(iqc.Delay(1), True).rate(tol=0.05),
    "horizon": lambda: rotor(FAST, False).peak(tol=0.05),
    "markov": lambda: link(transition=[[0.5, 0.5], [0.2, 0.8]]).rate(tol=0.05),
    "jump norm": lambda: link(probabilities=[0.3, 0.7]).h2(tol=0.05),
    "rotated": lambda: with_witness(
        iqc.Feedback(-np.eye(2), block := iqc.Gradient(1, 2, size=2)).analyze(), block.draw(np.random.default_rng(0), 0)
    ),
    "method": lambda: splitting().rate(tol=0.05),
    "method on PL functions": lambda: descent(algorithms.PL(0.1, 1)).rate(measure="value", tol=0.05),
    "sublinear": lambda: descent(algorithms.Smooth(0, 1)).sublinear(tol=0.05),
    "after": lambda: descent(algorithms.Smooth(0, 1)).after(2, "value"),
    "noise": lambda: descent(algorithms.Smooth(0.1, 1)).noise(tol=0.05),
    "named method": lambda: algorithms.nesterov(1, 20).rate(),
    "taps": lambda: algorithms.nesterov(1, 20).rate("value"),
    "envelope of taps": lambda: answer(
        EnvelopeQuestion(
            (rate := algorithms.nesterov(1, 20).rate()).loop,
            rate.certificate.claim.time,
            iqc.Basis(),
            0,
            rate.certificate,
        )
    ),
    "cyclic": lambda: algorithms.iag(3, 1, 10, 0.02, direction="saga").rate(tol=0.05),
    "primal-dual": lambda: algorithms.douglas_rachford(0, 1, 1).sublinear("gap", tol=0.05),
    "randomized": lambda: algorithms.svrg(100, m=1, L=10, step=1 / 60).rate(tol=0.05),
}
"""Proofs that only format 2 can hold."""

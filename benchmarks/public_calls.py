"""One of each public call that no other table times, on a chain of masses under a controller with a lag."""

import itertools

import control as ct
import numpy as np
from matplotlib.figure import Figure

import iqc_control as iqc


def chain(rng, masses):
    """Force and position of the first mass. Its weight and its spring to the wall are uncertain."""
    springs = rng.uniform(0.5, 1.5, masses - 1)
    steps = np.diff(np.eye(masses), axis=0)
    K = steps.T * springs @ steps + 0.5 * np.eye(masses)
    A = np.block([[0 * K, np.eye(masses)], [-K, -np.diag(rng.uniform(1, 2, masses))]]).tolist()
    B = np.eye(2 * masses, 1, -masses).tolist()
    m, k = iqc.Parameter(0.8, 1.2, name="m"), iqc.Parameter(0.4, 0.6, name="k")
    A[masses][0] = A[masses][0] - k
    A[masses], B[masses] = [entry / m if np.any(entry) else 0 for entry in A[masses]], [1 / m]
    return iqc.ss(A, B, np.eye(1, 2 * masses), 0, inputs="u", outputs="y")


def closed(plant, gain=1.0, actuator=None):
    lag = iqc.tf([gain], [0.5, 1], inputs="error", outputs="command")
    parts = [plant, lag, ct.summing_junction(["r", "-y"], "error")]
    return iqc.interconnect([*parts, actuator or ct.tf(1, 1, inputs="command", outputs="u")], inputs="r", outputs="y")


def calls(rng, masses):
    """Each call by its name. What it needs is built beforehand."""
    plant, omega, times = chain(rng, masses), np.geomspace(0.1, 10, 50), np.linspace(0, 20, 201)
    loop, nominal, worst = closed(plant), plant.nominal(), closed(plant).gain()
    tipping = 1.1 / nominal.dcgain()  # a negative spring, so that the saturated loop is stable only locally
    unstable = ct.ss(ct.feedback(nominal, tipping, sign=1), inputs="u", outputs="y")
    limited = closed(unstable, 1.3 * tipping, iqc.Saturation(1, inputs="command", outputs="u"))
    members = [plant.at(m=m, k=k) for m, k in itertools.product(np.linspace(0.8, 1.2, 4), (0.4, 0.5, 0.6))]
    steps = [loop.G.sample(period) for period in rng.uniform(0.1, 0.3, 20)]
    steps = [ct.ss(G.A, G.B, G.C, G.D, True) for G in steps]
    tunable = closed(plant, iqc.Tunable(1, lo=0.5, hi=2, name="gain"))

    def varying(periodic):
        return iqc.Feedback(iqc.TimeVarying(steps, periodic=periodic), loop.delta)

    def drawn(plot, subject):
        return lambda: plot(subject, ax=Figure().add_subplot())

    return {
        "ss(), interconnect()": lambda: closed(chain(rng, masses)),
        "c2d(), zero-order hold": lambda: ct.c2d(plant, 0.1),
        "c2d(), Tustin": lambda: ct.c2d(plant, 0.1, "tustin"),
        "minreal()": closed(plant).minreal,
        "cover(), 12 members": lambda: iqc.cover(members, nominal, order=2),
        "between()": lambda: loop.between(inputs="u", outputs="error"),
        "sample(100)": lambda: loop.sample(100),
        "simulate()": lambda: limited.simulate(timepts=times),
        "the witness's simulate()": worst.witness.simulate,
        "analyze()": closed(plant).analyze,
        "rate()": closed(plant).rate,
        "gain()": closed(plant).gain,
        "gain(band=)": lambda: loop.gain(band=(0.1, 0.5)),
        "gain(energy=)": lambda: limited.gain(energy=0.2),
        "margin()": closed(plant).margin,
        "margin(gain=)": lambda: loop.margin(gain=1.5 * worst.bound),
        "robust_performance()": loop.robust_performance,
        "disk_margin()": lambda: loop.disk_margin("u"),
        "stability_margins()": lambda: loop.stability_margins("u"),
        "gain_curve(), 50 frequencies": lambda: loop.gain_curve(omega),
        "mu(), 50 frequencies": lambda: loop.mu(omega),
        "h2()": loop.h2,
        "peak()": loop.peak,
        "peak(amplitude=)": lambda: loop.peak(amplitude=1),
        "step_info()": loop.step_info,
        "region()": limited.region,
        "TimeVarying, 20 steps, gain()": lambda: varying(False).gain(),
        "TimeVarying, periodic, rate()": lambda: varying(True).rate(),
        "sensitivity()": worst.sensitivity,
        "verify()": worst.verify,
        "tune(), one gain": tunable.tune,
        "synthesize(), first order": lambda: iqc.synthesize(generalized(plant), [], nmeas=1, ncon=1, order=1),
        "sweep(), 4 gains": lambda: iqc.sweep(lambda gain: closed(plant, gain).gain(), gain=[0.5, 1, 1.5, 2]),
        "plots.bound()": drawn(iqc.plots.bound, worst),
        "plots.steps()": drawn(iqc.plots.steps, loop),
    }


def generalized(plant):
    """From a disturbing force and the control to the position, the control's cost and the measurement."""
    return iqc.ss([[1], [0], [1]]) * plant * iqc.ss([[1, 1]]) + iqc.ss([[0, 0], [0, 0.3], [0, 0]])

"""What simulations of one member show to be false: in a bound, or in what is said of a witness.

Each function returns a sentence or `None`. In continuous time a finding counts only if shorter steps repeat it.
"""

import math

import control as ct
import numpy as np
from networks import WINDOW, Network, gain

STEPS, LONGEST = 48, 1000  # of a first simulation, and of a period that is followed
FINER = (1, 4, 16)
BLOWN, RETURNED = 1e4, 1e-4  # the factors on a state that count as divergence and as a return
ROUNDING, STEP_ERROR = 1e-6, 2e-2
NORM_ERROR = 1e-3  # of `control.linfnorm` on a badly scaled system


def persists(network, finding):
    """The finding with the shortest steps, if all steps give one."""
    for finer in FINER[: 1 if network.dt else None]:
        if not (found := finding(finer)):
            return None
    return found


def error(network):
    return ROUNDING if network.dt else STEP_ERROR


def multiplier(network, times):
    """The largest Floquet multiplier."""
    A = network.lifted(times, False)[0]
    return abs(np.linalg.eigvals(A)).max(initial=0) if np.isfinite(A).all() else math.inf


def decay_of(question, value):
    """Per time unit or step."""
    return value if question == "decay rate" else -math.log(value) if question == "rate" else 0.0


def false_bound(network, question, bound, omega, rng, energy=None, amplitude=None):
    """Each question promises stability. `omega` is a frequency that matters, per time unit or step."""
    decay, end = decay_of(question, bound), STEPS * (1 if network.dt else 0.5 / omega)
    end = end if network.dt else min([end, *(STEPS * schedule.period for schedule in network.schedules)])
    if len(network.schedules) == 1 and not network.nonlinear and len(network.one_period(1)) < LONGEST:

        def too_slow(finer):
            times = network.one_period(STEPS // 4 * finer)
            size, allowed = multiplier(network, times), math.exp(-decay * times[-1]) * (1 + error(network))
            return size > max(allowed, 1e-8) and f"a Floquet multiplier is {size}, past {allowed}"

        if found := persists(network, too_slow):
            return found
    direction, length = rng.normal(size=network.nd), end * rng.choice([0.1, 0.3, 0.5])
    direction /= np.linalg.norm(direction)
    size = rng.uniform(1, 10) / (reach(network, omega, direction) or 1)

    def disturbance(t, h):
        """A row for each step, and the size to which the question relates e."""
        if question == "h2":
            return np.outer((t == 0) / h, np.eye(1, network.nd) * size), size
        burst = np.outer(np.cos(omega * t) * (t < length), direction)
        if amplitude:
            return np.sign(burst) * abs(direction) * amplitude, 1
        norm = math.sqrt(energy) if energy else size * math.sqrt(length)
        return burst * norm / math.sqrt(h @ (burst**2).sum(axis=1)), norm

    def too_large(finer):
        times = network.times(end, STEPS * finer)
        times = np.r_[0, 1e-9 * end, times[1:]] if question == "h2" and not network.dt else times
        d, norm = disturbance(t := times[:-1], h := np.diff(times))
        states, e = (np.nan_to_num(x) for x in network.run(times, d))
        e = np.linalg.norm(e, axis=1)
        value = (e.max() if "peak" in question else math.sqrt(h @ e**2)) / norm
        if question in ("gain", "local gain", "h2", "peak", "peak amplitude") and value > bound * (1 + error(network)):
            return f"a simulation reaches {value}, past {bound}"
        sizes = abs(states).max(axis=1, initial=0) * np.exp(np.minimum(decay * t, 20))
        return sizes.max() > BLOWN * sizes[t <= end / 2].max() > 0 and "a simulation diverges"

    return persists(network, too_large)


def reach(network, omega, d):
    """The amplitude that a small sinusoid has at the first nonlinear part."""
    A, B, C, D = network.frozen()
    point = np.exp(1j * omega) if network.dt else 1j * omega
    response = (C @ np.linalg.solve(point * np.eye(len(A)) - A, B) + D) @ d
    return abs(response[network.places[1][(network.nonlinear or [0])[0]]]).max()


def final_size(network, start, omega, finer):
    """How large the state gets in the last quarter of a free motion, as a share of how large it gets in the first."""
    step = 1 if network.dt else min([0.3 / omega, *(schedule.period for schedule in network.schedules)])
    steps = len(times := network.times(4 * STEPS * step, 4 * STEPS * finer)) - 1
    sizes = abs(network.run(times, np.zeros((steps, network.nd)), start)[0]).max(axis=1)
    return (
        math.inf
        if np.nanmax(sizes, initial=0) > 1e50 * sizes[0]
        else sizes[-steps // 4 :].max() / sizes[: steps // 4].max()
    )


def false_region(network, start, omega):
    """The state lies in the proven region."""
    return persists(network, lambda finer: final_size(network, start, omega, finer) > BLOWN and f"{start} diverges")


def false_witness(network, question, result, omega, said, states=slice(None)):
    """For a witness that is nonlinear or varies, and should reach `said`. The network starts with these `states`."""
    witness = result.witness
    if getattr(witness, "initial_state", None) is not None:
        start = witness.initial_state[states] * (1 + error(network) * (not network.dt))
        return persists(network, lambda k: final_size(network, start, omega, k) < RETURNED and "the witness returns")
    if getattr(witness, "inputs", None) is not None:
        d, h = witness.inputs.T, 1 if network.dt else witness.timepts[1]
        if len(d) > 4 * LONGEST:
            return None

        def burst(finer):
            e = network.run(h / finer * np.arange(len(d) * finer + 1), np.repeat(d, finer, axis=0))[1]
            return _short(network, np.linalg.norm(e) / np.linalg.norm(d) / math.sqrt(finer), said)

        return persists(network, burst)
    if network.nonlinear:
        return false_orbit(network, omega) if network.dt else None
    if network.ill_posed() or len(network.one_period(1)) > LONGEST:
        return None
    steps = max(STEPS, math.ceil(4 * omega * network.one_period(1)[-1]))
    recorded = [part.schedule for part in network.parts if part.schedule and part.states]
    if not network.dt and (steps > LONGEST / 4 or any(omega * max(s.values) > WINDOW for s in recorded)):
        return None

    def too_good(finer):
        times = network.one_period(steps * finer)
        size, unstable = multiplier(network, times), question == "margin" or "is unstable or" in result.reason
        if unstable or "rate" in question:
            least = 1.0 if unstable else math.exp(-decay_of(question, said) * times[-1])
            return (
                least > 1e-8
                and size < least * (1 - error(network))
                and f"the witness's multiplier is {size}, not {least}"
            )
        if question == "gain" and size < 1 and len(times) < LONGEST:
            return _short(network, lifted_gain(*network.lifted(times)), said)
        return None

    return persists(network, too_good)


def lifted_gain(A, B, C, D):
    """The largest over the phases of the poles and a grid."""
    points = np.exp(1j * np.r_[np.linspace(0, math.pi, 9), np.angle(np.linalg.eigvals(A))])
    grid = max(np.linalg.norm(C @ np.linalg.solve(z * np.eye(len(A)) - A, B) + D, 2) for z in points)
    return max(grid, ct.linfnorm(ct.ss(A, B, C, D, 1))[0]) if len(A) else grid


def _short(network, value, said):
    return value < said * (1 - max(error(network), NORM_ERROR)) and f"the witness reaches {value}, not {said}"


def false_orbit(network, omega):
    """The witness's map passes through the samples of a sinusoid of this frequency, which the loop must repeat."""
    f, (_, inputs, outputs) = network.parts[k := network.nonlinear[0]].nonlinear, network.places
    parts = [gain(f.slope, part.inputs) if part.nonlinear else part for part in network.parts]
    W = network.wiring[:, : network.ny]
    A, B, C, D = Network(parts, np.c_[W, W[:, outputs[k][0]]], network.dt).frozen()
    steady, H = ((C @ np.linalg.solve(z * np.eye(len(A)) - A, B) + D)[inputs[k][0], 0] for z in (1, np.exp(1j * omega)))
    x, y = f.x[f.x != 0], (f.y - f.slope * f.x)[f.x != 0]  # what is added to the linear part
    real = y[-1] - y.mean()
    wave = complex(real, (H.real * real - (x[-1] - x.mean())) / H.imag) * np.exp(1j * omega * np.arange(STEPS))
    v, added = steady * y.mean() + (H * wave).real, y.mean() + wave.real
    miss = abs(f(v) - f.slope * v - added).max() / abs(wave[0])
    return miss > 1e-4 and f"the witness's map misses its orbit by {miss}"

"""Worst cases of a written method among linear maps and Huber functions, by eigenvalues and by running it.

A member's output is m y plus (slope - m) y, with the second part cut off at the length `knee`. It acts on the complex
plane, so a complex slope is a rotation. Searches handle many members at once: arrays have one row for each.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..kernel.recursions import Iteration
from ..numerics.floats import NONZERO
from ..numerics.statespace import Array
from .rates import Example
from .tracing import Traced

AT_AN_END, TO_THE_TOP = 0.4, 0.2  # the chances that a coordinate is put at an end or kept, and a slope at its largest
UNSEEN = 1e-9  # a mode with a smaller part in the iterate does not move it
DOUBLINGS = 50  # of the number of steps over which a covariance is summed
CORNER_BITS, KNEES = 4, 41  # oracles whose extreme slopes are combined freely, and the knees tried for each corner

Found = tuple[float, Example]
GRID, SCATTER = 33, 400  # members in a round of the search, with one free number and with more
ZOOMS, NARROWING = 6, (8, 4, 2)  # each narrows the search by these factors, with one, two and more free numbers
LARGEST_KNEE, KNEE_RANGE = math.log(10), math.log(1e5)  # knees reach from a decade above the method's unit to 4 below
TURNS = np.arange(-3, 3) / 6  # of the start from the iterate's error towards a dual state's, in half turns
HORIZON = 1500  # steps of a run whose values are summed; a Huber function's sum is then within 0.1% of its limit


@dataclass(frozen=True)
class Members:
    """One member of each oracle in each row, and the errors of the free states at the start, of length 1 together."""

    method: Traced
    slopes: Array
    knees: Array
    starts: Array

    @classmethod
    def at(cls, method: Traced, places: Array) -> "Members":
        """From places in the unit cube: one for each slope, then perhaps one for each knee and each dual state."""
        count, units = len(method.oracles), np.array(method.units, float)
        slopes = [oracle.slopes(places[:, o], units[o]) for o, oracle in enumerate(method.oracles)]
        knees = np.full((len(places), count), math.inf)
        if places.shape[1] > count:
            bent = np.array([oracle.has_values and oracle.convex for oracle in method.oracles]) & (
                places[:, count : 2 * count] < 1
            )
            knees[bent] = (units * np.exp(LARGEST_KNEE - KNEE_RANGE * (1 - places[:, count : 2 * count])))[bent]
        starts = np.ones((len(places), 1))
        for angle in np.pi * (places[:, 2 * count :, None].swapaxes(0, 1) - 0.5):
            starts = np.hstack([starts * np.cos(angle), np.sin(angle)])
        return cls(method, np.array(slopes).T, knees, starts)

    def example(self) -> Example:
        """The first row."""
        parts = []
        for name, oracle, slope, knee in zip(
            self.method.callees, self.method.oracles, self.slopes[0], self.knees[0], strict=True
        ):
            if not oracle.has_values:
                parts.append(f"{name} multiplies the complex plane by {complex(slope):.6g}")
            elif knee == math.inf or slope == oracle.modulus:
                parts.append(f"{name} is a quadratic of curvature {slope.real:.6g}")
            else:
                radius = knee / (slope.real - oracle.modulus)
                parts.append(
                    f"{name} has curvature {slope.real:.6g} within {radius:.6g} of x*, and {oracle.modulus:g} beyond"
                )
        if self.starts.shape[1] > 1:
            errors = zip(self.method.free, self.starts[0], strict=True)
            parts.append("the first errors are " + ", ".join(f"{self.method.states[i]}: {e:.6g}" for i, e in errors))
        return Example(tuple(zip(self.slopes[0].tolist(), self.knees[0].tolist(), strict=True)), "; ".join(parts))

    def output(self, oracle: int, z: Array, step: float = 0.0) -> Array:
        """The output u at the point z - step u."""
        m, knee = self.method.oracles[oracle].modulus, self.knees[:, oracle]
        excess, z = self.slopes[:, oracle] - m, z / (1 + step * m)
        extra = excess * z / (1 + step / (1 + step * m) * excess)
        return m * z + extra * np.minimum(1, knee / np.maximum(abs(extra), NONZERO)) / (1 + step * m)

    def value(self, points: Array) -> Array:
        """The sum of the functions, each at its own column of points or all at a single one."""
        total = np.zeros(points.shape[:-1])
        for o, oracle in enumerate(self.method.oracles):
            y = points[..., o % points.shape[-1]]
            excess = self.slopes[:, o].real - oracle.modulus
            inner = np.minimum(abs(y), self.knees[:, o] / np.maximum(excess, NONZERO))
            total += oracle.modulus * abs(y) ** 2 / 2 + excess * inner * (abs(y) - inner / 2)
        return total

    def run(self, count: int) -> Iterator[tuple[Array, Array]]:
        """At the start and after each step: a column of iterates, and the points of each oracle's last call."""
        states = self.starts.astype(self.slopes.dtype) @ self.method.start.T[: self.starts.shape[1]].astype(float)
        n, steps = states.shape[1], self.method.rounded
        lasts = [step.points[sorted(step.last_calls, key=step.callees.__getitem__)].T for step in steps]
        yield states[:, :1], 0 * self.slopes
        for k in range(count):
            step = steps[k % len(steps)]
            known = np.concatenate([states, np.zeros((len(states), len(step.callees)))], axis=1)
            for c, oracle in enumerate(step.callees):
                known[:, n + c] = self.output(oracle, known @ step.points[c], -step.points[c, n + c])
            states = known @ step.following.T
            yield states[:, :1], known @ lasts[k % len(steps)]

    def closed(self, step: Iteration) -> tuple[Array, Array]:
        """For linear members, the matrices from the state and from the explicit calls' noise to the next state."""
        n, slopes = len(step.following), self.slopes[:, list(step.callees), None]
        calls = np.eye(len(step.callees))
        noise = np.broadcast_to(calls * (step.points[:, n:].diagonal() == 0), (len(slopes), *calls.shape))
        outputs = np.linalg.solve(
            calls - slopes * step.points[:, n:], np.concatenate([slopes * step.points[:, :n], noise], 2)
        )
        motion = step.following[:, n:] @ outputs
        inward, span = self.method.coordinates.astype(float), self.method.span.astype(float)
        return inward @ (step.following[:, :n] + motion[..., :n]) @ span, inward @ motion[..., n:]


def _worst(method: Traced, value: Callable[[Members], Array], bent: bool, zooms: int = ZOOMS) -> Found:
    """The member with the largest value, by a search that closes in on the best so far."""
    duals = (len(method.free) - 1) * bent
    bent = bent and (duals > 0 or any(oracle.has_values and oracle.convex for oracle in method.oracles))
    size, rng = len(method.oracles) * (1 + bent) + duals, np.random.default_rng(0)
    best, radius = np.full(size, 0.5), 0.5
    for zoom in range(zooms):
        moves = np.linspace(-1, 1, GRID)[:, None] if size == 1 else rng.uniform(-1, 1, (SCATTER, size))
        if size > 1:  # the worst is often at an end of some ranges, or along one of them
            moves = np.where(rng.random(moves.shape) < AT_AN_END, 0 if zoom else np.sign(moves), moves)
            moves[:, : len(method.oracles)] += (rng.random((SCATTER, len(method.oracles))) < TO_THE_TOP) * 2 / radius
        places = np.clip(np.vstack([best, best + radius * moves]), 0, 1)
        with np.errstate(all="ignore"):
            values = np.nan_to_num(value(Members.at(method, places)), nan=-math.inf, posinf=math.inf)
        best, radius = places[values.argmax()], radius / NARROWING[min(size, len(NARROWING)) - 1]
        if size == 1 and best[0] in (0, 1):
            break
    return float(values.max()), Members.at(method, best[None]).example()


def slowest(method: Traced, of_iterate: bool = False) -> Found:
    """The linear member with the largest rate: of all states, or only of the modes that show in the iterate."""

    def rate(members: Members) -> Array:
        poles, modes = np.linalg.eig(members.closed(method.rounded[0])[0])
        seen = abs(method.span[0].astype(float) @ modes) > UNSEEN if of_iterate else True
        return (abs(poles) * seen).max(axis=1)

    return _worst(method, rate, False)


def noisiest(method: Traced) -> Found:
    """The linear member with the largest steady root-mean-square error, given that all converge."""

    def error(members: Members) -> Array:
        A, B = members.closed(method.rounded[0])
        covariance, iterate = B @ B.conj().mT, method.span[0].astype(float)
        for _ in range(DOUBLINGS):  # each round doubles the number of steps
            covariance, A = covariance + A @ covariance @ A.conj().mT, A @ A
        return np.sqrt(abs(iterate @ covariance @ iterate))

    return _worst(method, error, False)


def furthest(method: Traced, steps: int, measure: str) -> Found:
    """The member with the largest measure after these steps."""

    def final(members: Members) -> Array:
        *_, (before, _), (x, points) = members.run(steps)
        if measure in ("value", "gap"):
            return members.value(x if measure == "value" else points)
        if measure == "gradient":
            return abs(np.sum([members.output(o, x[:, 0]) for o in range(len(method.oracles))], axis=0)) ** 2
        return abs(x - before * (measure == "residual"))[:, 0] ** 2

    return _worst(method, final, True, 2 * ZOOMS if len(method.oracles) > 1 else ZOOMS)


def largest_sum(method: Traced, measure: str) -> Found:
    """The member with the largest sum of values or gaps, over the first steps. Only the steepest ones are bent."""
    count = len(method.oracles)
    free = min(count, CORNER_BITS)
    corners = np.indices((2,) * free).reshape(free, -1).T[:, np.arange(count) % CORNER_BITS]
    duals = len(method.free) - 1
    turns = [0.5 + turn * axis for axis in np.eye(duals)[:CORNER_BITS] for turn in TURNS] or [[]]
    places = np.array(
        [[*c, *[knee] * count, *turn] for c in corners for knee in np.linspace(0, 1, KNEES) for turn in turns]
    )
    with np.errstate(all="ignore"):
        members = Members.at(method, places)
        _, *iterates = (x if measure == "value" else points for x, points in members.run(HORIZON))
        totals = np.nan_to_num(members.value(np.array(iterates)).sum(axis=0), nan=-math.inf)
    return float(totals.max()), Members.at(method, places[[totals.argmax()]]).example()

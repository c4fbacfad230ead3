"""The step response of a stable linear system, exact at samples that follow its time scales, and what it shows."""

import math
from typing import NamedTuple

import numpy as np

from .budget import CALL, OPERATION, spend
from .floats import NONZERO
from .statespace import Array, Realization, transition

LIFETIME = 16.0
"""After so many time constants a mode has gone, even a repeated one."""
MOST_SAMPLES = 2**17
"""Of one time scale. Beyond it the samples move apart, and what they show is still attained."""
SCALE = 4.0
"""Modes within this factor of the fastest that is left are sampled together."""
DEAD = 1e-3
"""A pole in z that is smaller counts as this large."""
SETTLED = 0.02
"""The band about the final value that ends the settling time."""
VANISHING = 1e-9
"""A final value this small beside the response is rounding error."""
NOTABLE, CANCELLING = 0.05, 1e4
"""A mode of the first share of the final value is sampled in full. With the second, a sum of modes loses its digits."""
DIRECTIONS, POWER_STEPS = 3, 8  # of e, from which the worst input is sought, and the steps from each

Segments = list[tuple[float, int]]
"""Stretches of evenly spaced samples: the spacing, and how many."""


def rates_of(poles: Array, dt: float, least: float = DEAD) -> Array:
    """Poles in s, also for poles in z. One of those that is smaller than `least` counts as that."""
    return np.log(np.where(abs(poles) < least, least, poles) + 0j) / dt if dt else poles + 0j


def segments(rates: Array, dt: float, angle: float, weights: Array | float = 1.0) -> Segments:
    """Samples between which no mode that is left turns by more than `angle`, or else every step.

    A mode of a weight below 1 ends sooner, and may turn by as much more as gives the same error.
    """
    found, now, speeds = [], 0.0, abs(rates) * np.sqrt(weights)
    ends = (LIFETIME + np.log(weights)) / -rates.real + rates.shape[-1] * dt
    while (left := ends > now).any():
        fastest = speeds[left].max()
        length = ends[left & (speeds * SCALE >= fastest)].max() - now
        step = max(angle / fastest, length / MOST_SAMPLES)
        step = dt * max(math.floor(step / dt), 1) if dt else step
        found.append((step, count := int(length / step) + 1))
        now += step * count
    return found or [(dt or 1.0, 1)]


def instants(grid: Segments) -> Array:
    """The times of the samples, from 0."""
    return np.cumsum(np.repeat([0.0, *(step for step, _ in grid)], [1, *(count for _, count in grid)]))


class StepResponse(NamedTuple):
    """The times, the response indexed (time, output, input), and its final value."""

    times: Array
    values: Array
    final: Array

    @classmethod
    def of(cls, system: Realization, grid: Segments) -> "StepResponse":
        """Sample i + m j of a stretch is C Φ^i times Φ^(m j) x, so about 2 m products give m² samples."""
        A, C, dt, n = system.A, system.C, float(system.dt or 0), len(system.A)
        x = np.linalg.solve(np.eye(n) * bool(dt) - A, system.B)
        final, parts = system.D + C @ x, []
        for step, count in grid:
            single = transition(A, step, dt) if n else A
            rows, columns, ahead = C[None], x[None], single
            while len(rows) ** 2 <= count:
                rows, ahead = np.concatenate([rows, rows @ ahead]), ahead @ ahead
            while len(rows) * len(columns) <= count:
                columns, ahead = np.concatenate([columns, ahead @ columns]), ahead @ ahead
            left = np.tensordot(columns, rows, (1, 2)).transpose(0, 2, 3, 1)
            parts.append(left.reshape(-1, *final.shape)[:count])
            x = np.linalg.matrix_power(single, count % len(rows)) @ columns[count // len(rows)]
            spend(50 * CALL + (80 * n**3 + count * final.size * (2 * n + 200)) * OPERATION)
        return cls(instants(grid), final - np.concatenate([*parts, (C @ x)[None]]), final)

    @property
    def vanishes(self) -> bool:
        """Whether the final value is 0."""
        return bool(abs(self.final).max() <= VANISHING * abs(self.values).max())

    @property
    def error(self) -> Array:
        """y / y∞ - 1, for one input and one output."""
        return self.values[:, 0, 0] / self.final[0, 0] - 1

    def overshoot(self) -> float:
        """In percent of the final value."""
        return 100 * max(float(self.error.max()), 0.0)

    def settling_time(self, smoothed: bool = False) -> float:
        """When the error enters the band for good, between the samples.

        That time jumps whenever a further peak leaves the band. If `smoothed`, it moves towards that peak beforehand,
        so that a search can follow it.
        """
        times, size = self.times, abs(self.error) / SETTLED
        k = np.flatnonzero(size >= 1).max(initial=-1)
        if k in (-1, len(size) - 1):
            return float(times[k] if k > 0 else 0)
        time = float(np.interp(1, size[[k + 1, k]], times[[k + 1, k]]))
        if smoothed and len(rising := k + np.flatnonzero(np.diff(size[k:]) > 0)):
            peak = rising[0] + size[rising[0] :].argmax()
            time += (times[peak] - time) * size[peak] ** 2
        return time

    @property
    def increments(self) -> Array:
        """The first holds the feedthrough. Each other one is the effect of an input that is held over one interval."""
        return np.diff(self.values, axis=0, prepend=0)

    def worst_input(self) -> Array:
        """Unit vectors d, backwards in time from the peak, for which the sum of `increments` times d is longest.

        With one output they follow the sign of the impulse response. With more, a power iteration finds the direction.
        """
        H, found = self.increments, []
        for direction in np.linalg.svd(H.swapaxes(0, 1).reshape(H.shape[1], -1), full_matrices=False)[0].T[:DIRECTIONS]:
            direction = direction * np.sign(direction[abs(direction).argmax()])
            for _ in range(1 if H.shape[1] == 1 else POWER_STEPS):
                d = direction @ H
                d /= np.maximum(np.linalg.norm(d, axis=1, keepdims=True), NONZERO)
                direction = np.einsum("kij,kj->i", H, d)
            found.append(d)
        return max(found, key=self.peak)

    def peak(self, inputs: Array) -> float:
        """|e| after such inputs."""
        return float(np.linalg.norm(np.einsum("kij,kj->i", self.increments, inputs)))


def modal_responses(systems: Realization, angle: float, by_area: bool) -> list[StepResponse | None]:
    """The responses of a stack of systems as sums of modes, on one grid. `None` where that is unstable or inaccurate.

    The grid follows each mode by its height or, if `by_area`, by the area of its impulse response.
    """
    A, B, C, D, dt = systems.A, systems.B, systems.C, systems.D, float(systems.dt or 0)
    poles, vectors = np.linalg.eig(A)
    x = np.linalg.solve(np.eye(A.shape[-1]) * bool(dt) - A, B)
    residues = ((C @ vectors)[:, :, None] * np.linalg.solve(vectors, x).mT[:, None]).reshape(len(A), D[0].size, -1)
    rates, finals = np.log(poles + NONZERO + 0j) / dt if dt else poles + 0j, D + C @ x
    sizes, height = abs(residues).max(axis=1), np.maximum(abs(finals), abs(D)).max(axis=(1, 2))[:, None]
    good = np.flatnonzero((rates.real < 0).all(axis=1) & (sizes < CANCELLING * height).all(axis=1))
    rates, residues, weights = rates[good], residues[good], (sizes / height)[good] / NOTABLE
    weights = (weights * (abs(rates) / -rates.real if by_area else 1)).clip(math.exp(-LIFETIME), 1)
    grid, start, parts = segments(rates, dt, angle, weights), 0.0, list[Array]()
    for step, count in grid:  # sample i + m j is the product of a power i and a power m j
        powers = step * np.arange(m := math.isqrt(count) + 1)
        early, late = np.exp(rates[..., None] * powers), np.exp(rates[:, None] * (start + m * powers)[:, None])
        left = ((residues[:, :, None] * late[:, None]) @ early[:, None]).real.reshape(len(good), D[0].size, m * m)
        parts.append(left[..., bool(parts) : count + 1])
        start += step * count
        spend(20 * CALL + left.size * (8 * A.shape[-1] + 200) * OPERATION)
    spend(len(A) * (30 * CALL + 150 * A.shape[-1] ** 3 * OPERATION))
    times, found = instants(grid), dict(zip(good, np.concatenate(parts, axis=-1), strict=True))
    return [
        StepResponse(times, final - found[k].T.reshape(-1, *final.shape), final) if k in found else None
        for k, final in enumerate(finals)
    ]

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
DIRECTIONS, POWER_STEPS = 3, 8  # of e, from which the worst input is sought, and the steps from each

Segments = list[tuple[float, int]]
"""Stretches of evenly spaced samples: the spacing, and how many."""


def rates_of(poles: Array, dt: float, least: float = DEAD) -> Array:
    """Poles in s, also for poles in z. One of those that is smaller than `least` counts as that."""
    return np.log(np.where(abs(poles) < least, least, poles) + 0j) / dt if dt else poles + 0j


def segments(rates: Array, dt: float, angle: float) -> Segments:
    """Samples between which no mode that is left turns by more than `angle`, or else every step."""
    found, now, ends = [], 0.0, LIFETIME / -rates.real + len(rates) * dt
    while (left := ends > now).any():
        fastest = abs(rates[left]).max()
        length = ends[left & (abs(rates) * SCALE >= fastest)].max() - now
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

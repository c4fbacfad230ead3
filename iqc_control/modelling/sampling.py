"""An uncertain plant in discrete time: `control.c2d` and `UncertainSystem.sample`."""

import hashlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.linalg

from ..blocks.remainder import HoldError, Remainder, Rows
from ..lft.diagrams import connected, weighted
from ..lft.expressions import Atom, origin
from ..lft.guard import evaluated, trial_points
from ..lft.hold import Box, Exponential
from ..lft.matrices import LFT
from ..lft.operators import NamedBlock, operators
from ..lft.systems import UncertainSystem
from ..numerics.guard import PointValues, near_poles, require_same
from ..numerics.modes import paths
from ..numerics.scaling import state_scale
from ..numerics.state_names import Names
from ..numerics.statespace import Array
from ..numerics.validation import flag, number, one_of, positive, tolerance

ALPHAS = {"tustin": 0.5, "bilinear": 0.5, "euler": 0.0, "forward_diff": 0.0, "backward_diff": 1.0}
TOLERANCE = 1e-5
"""The remainder's size, relative to how far the parameters move the sampled matrices."""
SLOW, DAMPING = 30, 1e-3
"""The remainder's loop through the plant may have a gain of so many tolerances, at no less than this damping."""
ROUNDING = 1e-13
"""The share of that variation which is taken for rounding."""
GROWTHS = (1.2, 1.45, 1.75, 2.1, 2.6, 3.3, 4.5, 6.5, 10, 20, 50, 200, 1000)
"""The factors on the ranges for which the remainder is bounded too, so that `margin()` can grow it with them."""
BISECTIONS = 7
"""At most so many further factors are tried before the first one that has no bound."""
USELESS = 0.3
"""A remainder above this share of the grown variation ends that list."""
GRADING = 1e-6
"""The remainder's scale on any state is at least this share of the largest, which keeps the loop well scaled."""
CORNERS_PER_PARAMETER, MOST_CORNERS = 4, 16  # random points of the ranges at which a truncation is judged
FINEST = 100 * ROUNDING  # the least error that is asked of a truncation
NORM_SPARE = 1e-6  # the share by which a remainder's norm is rounded up
INTEGRATOR = 1e-7  # a pole this near to z = 1 is one
LOCATED = 10  # the largest growth is found to its excess over 1, over this
NORM_SHARE = 0.01  # of an exponential's largest entry, counted among the terms of each entry


def sampled(
    system: UncertainSystem,
    Ts: float,
    method: str,
    alpha: float | None,
    prewarp_frequency: float | None,
    tol: float | None,
    copy_names: bool,
    names: dict[str, Names],
) -> UncertainSystem:
    """See `UncertainSystem.sample`."""
    Ts, method = positive(Ts, "Ts"), one_of(method, "the method for an uncertain system", ("zoh", "gbt", *ALPHAS))
    if system.dt:
        raise ValueError(f"only a continuous-time system can be sampled, and this one has dt={system.dt}")
    alpha = number(alpha, "alpha of the method 'gbt'", least=0) if method == "gbt" else ALPHAS.get(method)
    if alpha is not None and alpha > 1:
        raise ValueError(f"alpha must be between 0 and 1, not {alpha:g}")
    step = Ts
    if prewarp_frequency is not None and alpha != 0.5:
        warnings.warn("prewarp_frequency is ignored, since the method is not Tustin's", stacklevel=3)
    elif prewarp_frequency is not None:
        if (omega := positive(prewarp_frequency, "prewarp_frequency")) * Ts >= math.pi:
            raise ValueError(f"prewarp_frequency must be below the Nyquist frequency {math.pi / Ts:g}")
        step = 2 * math.tan(omega * Ts / 2) / omega
    _require_constant(system)
    lft, atoms = system.lft.states_last(), dict(system.atoms)
    if system.nstates and alpha is None:
        lft, atoms = _held(lft, atoms, Ts, tolerance(tol, TOLERANCE))
    elif system.nstates and alpha is not None:
        lft = _bilinear(lft, atoms, step, alpha)
    result = UncertainSystem(lft, atoms, Ts)
    if flag(copy_names, "copy_names"):
        result._copy_names(system, prefix_suffix_name=None if system._generic_name_check() else "sampled")
    result.update_names(**names)
    return result


def _require_constant(system: UncertainSystem) -> None:
    for name, atom in operators(system.atoms).items():
        raise ValueError(
            f"{name} is a {type(atom.block).__name__}, which acts between the samples, so the plant has no sampled "
            "model with that block. Sample the plant without it and add a block in discrete time, or stay in "
            "continuous time and put a SampleHold in the loop"
        )
    if varying := [name for name, atom in system.atoms.items() if atom.rate]:
        raise ValueError(
            f"{', '.join(varying)} may vary between the samples, so the plant has no sampled model in the same "
            "parameters. Stay in continuous time and put a SampleHold in the loop"
        )


def _bilinear(lft: LFT, atoms: Mapping[str, Atom], step: float, alpha: float) -> LFT:
    """The generalized bilinear transformation in SciPy's states, which is exact and repeats no parameter.

    With the sampled state ξ = x - α T x', the plant sees x = ξ + α T x', and the next ξ is ξ + T x'.
    """
    n, (p, m) = len(lft.where(None)), lft.shape
    static, eye = LFT(lft.M, lft.channels[:-n]), np.eye(n)
    links, outputs = np.zeros((n + m, n + p)), np.eye(n + p, 2 * n + p + m)
    links[:n, :n], outputs[:n, :n], outputs[:n, n + p : 2 * n + p] = alpha * step * eye, (1 - alpha) * step * eye, eye
    try:
        joined = connected([static], links, np.eye(n + m), outputs, atoms)
    except ValueError as error:
        raise ValueError(f"this transformation fails at the step {step:g}: {error}") from None
    return LFT(joined.M, joined.channels + (None,) * n)


def _held(lft: LFT, atoms: dict[str, Any], Ts: float, tol: float) -> tuple[LFT, dict[str, Any]]:
    """The zero-order hold: [Ad, Bd] are the first rows of the exponential of X = Ts [[A, B], [0, 0]]."""
    n, (p, m) = len(lft.where(None)), lft.shape
    static, size = LFT(lft.M, lft.channels[:-n]), n + m
    X = weighted([static], Ts * np.eye(size, n) @ np.eye(n, n + p), np.eye(size), atoms)
    parts = [weighted([static], np.eye(n + p)[n:], np.eye(size), atoms)]
    moving = {name: atoms[name] for name in sorted(X.names)}
    if moving:
        units = _units(X, moving, n)
        X = X.between(np.diag(1 / units), np.diag(units))
        exponential, remainder = _exponential(X, n, moving, tol)
        parts.append(exponential.between(np.diag(units)[:n], np.diag(1 / units)))
        if remainder is not None:
            atom = NamedBlock.of(remainder)
            atoms[atom.name] = atom
            left, right = np.array(remainder.error.left), np.array(remainder.error.right)
            parts.append(atom.alone(1).between((units[:, None] * left)[:n], right / units))
    else:
        parts.append(LFT(scipy.linalg.expm(X.M)[:n]))
    left = np.hstack([np.eye(n + p, p, -n), *[np.eye(n + p, n)] * (len(parts) - 1)])
    joined = weighted(parts, left, np.vstack([np.eye(size)] * len(parts)), atoms)
    return LFT(joined.M, joined.channels + (None,) * n), atoms


def _units(X: LFT, atoms: Mapping[str, Atom], n: int) -> Array:
    """Powers of two that balance the states of X's largest entries, and make each input as large as the states."""
    largest = abs(evaluated(X, atoms, trial_points(atoms)).value).max(axis=0)
    if not np.isfinite(largest).all():
        raise ValueError("the plant is ill-posed for some values of its parameters, so it cannot be sampled")
    A, B = largest[:n, :n], largest[:n, n:]
    states = state_scale(A, B, np.zeros((0, n)), False)
    rate = min(float(np.linalg.norm(A * states / states[:, None], 1)), 1.0) or 1.0
    inputs = np.linalg.norm(B / states[:, None], axis=0)
    return np.r_[states, np.exp2(np.rint(np.log2(rate / np.where(inputs > 0, inputs, rate))))]


def _exponential(X: LFT, n: int, atoms: Mapping[str, Any], tol: float) -> tuple[LFT, Remainder | None]:
    """The truncated exponential, and the block that covers the rest unless there is none."""

    def box(growth: float) -> Box:
        return {
            name: (atom.grown(growth).lo - origin(atom), atom.grown(growth).hi - origin(atom))
            for name, atom in atoms.items()
        }

    points, rng = trial_points(atoms), np.random.default_rng(0)
    for _ in range(min(CORNERS_PER_PARAMETER * len(atoms), MOST_CORNERS)):
        points.append({name: rng.choice([a.lo, a.hi, rng.uniform(a.lo, a.hi)]) for name, a in atoms.items()})
    exponential = Exponential(X, [{name: x - origin(atoms[name]) for name, x in point.items()} for point in points])
    # The errors of entries that the parameters do not reach are exact zeros, so integrators stay integrators.
    (rows, columns), floor, goal = _affected(X), ROUNDING * (exponential.variation or 1.0), tol
    truncation, first = exponential.truncated(box(1.0), tol)
    holds = scipy.linalg.expm(evaluated(X, atoms, points).value)[:, :n, :n]
    while goal > FINEST and (excess := _loop_gain(holds, first[:n, :n]) / (SLOW * tol)) > 1:
        goal = max(min(goal, float(np.linalg.norm(first, 2)) / exponential.variation) / (2 * excess), FINEST)
        try:
            truncation, first = exponential.truncated(box(1.0), goal)
        except ValueError:  # the last one is sound, only less tight
            break
    _guard(X, truncation.lft, first, atoms)
    if first.max() <= floor and not _in_dynamic_loop(X):
        return truncation.lft, None
    first = first[np.ix_(rows, columns)] + floor
    left, right = _scales(first)

    def norm(bound: Array) -> float:
        return float(np.linalg.norm(bound / left[:, None] / right, 2)) * (1 + NORM_SPARE)

    def grown(growth: float) -> float | None:
        bound = truncation.bound(box(growth))
        if bound is None or bound.max() > USELESS * growth * exponential.variation + floor:
            return None
        return norm(bound[np.ix_(rows, columns)] + floor)

    eye = np.eye(X.shape[0])
    parameters = tuple((name, float(origin(atom)), float(atom.middle)) for name, atom in atoms.items())
    error = HoldError(
        _plain(X), _plain(truncation.lft), parameters, _rows(eye[:, rows] * left), _rows(right[:, None] * eye[columns])
    )
    name = "hold_" + hashlib.sha256(repr(error).encode()).hexdigest()[:6]
    bounds = ((1.0, norm(first)), *_table(grown))
    return truncation.lft, Remainder(bounds, (len(left), len(right)), error=error, name=name)


def _scales(bound: Array) -> tuple[Array, Array]:
    """Scales of rows and of columns, at most 1, whose products follow the entries of a bound."""
    left = np.linalg.norm(bound, axis=1)
    left = np.maximum(left / left.max(), GRADING)
    right = np.linalg.norm(bound / left[:, None], axis=0)
    return left, np.maximum(right / right.max(), GRADING)


def _loop_gain(holds: Array, bound: Array) -> float:
    """About the largest gain of the remainder's loop through the plant, near its poles but for integrators.

    A fast mode may dominate the variation, while the error matters most to a slow or lightly damped one.
    """
    if not bound.any():
        return 0.0
    (left, right), gain = _scales(bound), 0.0
    for A in holds:
        poles = np.linalg.eigvals(A)
        points = near_poles(poles[abs(poles - 1) > INTEGRATOR], True, DAMPING)
        through = right[:, None] * np.linalg.inv(points[:, None, None] * np.eye(len(A)) - A) * left
        gain = max(gain, np.linalg.norm(through, 2, axis=(1, 2)).max())
    return float(gain * np.linalg.norm(bound / left[:, None] / right, 2))


def _table(bound_at: Callable[[float], float | None]) -> list[tuple[float, float]]:
    """The bounds at `GROWTHS`, and at a few factors between the last that has one and the first that has none."""
    found, low = [], 1.0
    for high in GROWTHS:
        if (bound := bound_at(high)) is None:
            break
        found.append((low := float(high), bound))
    for _ in range(BISECTIONS):
        if high - low <= (low - 1) / LOCATED:
            break
        if (bound := bound_at(middle := math.sqrt(low * high))) is None:
            high = middle
        else:
            found.append((low := middle, bound))
    return found


def _affected(X: LFT) -> tuple[Array, Array]:
    """The entries of z that some channel reaches, and those that reach some channel."""
    k, reach = len(X.channels), paths(X.M)
    return reach[k:, :k].sum(axis=1) > 0, reach[:k, k:].sum(axis=0) > 0


def _in_dynamic_loop(X: LFT) -> bool:
    """Whether a channel reaches a channel through a state. If none does, the exponential is rational."""
    rows, columns = _affected(X)
    return bool((rows & columns).any())


def _guard(X: LFT, truncated: LFT, bound: Array, atoms: Mapping[str, Atom]) -> None:
    """Refuse a truncation that is further from `expm` than its bound and rounding allow."""
    points = trial_points(atoms)
    built, exact = evaluated(truncated, atoms, points), scipy.linalg.expm(evaluated(X, atoms, points).value)
    nearest = built.value + np.clip(exact - built.value, -bound, bound)
    # An exponential is accurate relative to its norm, in the balanced states that X has, and not entry by entry.
    terms = built.terms + NORM_SHARE * abs(exact).max(axis=(1, 2), keepdims=True)

    def cause(k: int, i: int, j: int) -> str:
        values = ", ".join(f"{name} = {value:g}" for name, value in points[k].items())
        return f"double precision cannot hold the sampled plant: entry [{i}, {j}] of its hold differs at {values}"

    require_same(PointValues(nearest, terms), PointValues(exact, np.zeros(exact.shape)), cause)


def _rows(M: Array) -> Rows:
    return tuple(map(tuple, M.tolist()))


def _plain(lft: LFT) -> tuple[Rows, tuple[str, ...]]:
    return _rows(lft.M), tuple(map(str, lft.channels))

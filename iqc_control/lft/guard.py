"""The guard of `numerics/guard.py`, for models with parameters.

A conversion evaluates what it built with `evaluated` at `trial_points`, and gives that and the written model to
`require_matrices`. A conversion that chooses new states compares responses, with `require_response`.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from flint import fmpq_poly

from ..numerics.guard import (
    RESPONSE_ERROR,
    PointValues,
    closed,
    near_poles,
    polynomial_response,
    require_same,
    response,
)
from ..numerics.scaling import system_scale
from ..numerics.sections import crowding
from .expressions import Atom, origin
from .matrices import LFT

Point = dict[str, float]
"""A value for each parameter."""

_DAMPING = 1e-3  # an uncertain polynomial has no sections, so it holds a repeated mode no nearer than this
_FAR = 0.2  # a value below this share of the origin is formed by cancellation, and gets a test point of its own
_FIRST_SHARE, _GOLDEN = 0.382, 0.618034  # steps of the golden ratio are evenly spread, and never repeat


def trial_points(atoms: Mapping[str, Atom]) -> list[Point]:
    """The origin first, then corners of the ranges, an inner point, and the values at which terms vanish or cancel."""
    start = {name: origin(atom) for name, atom in sorted(atoms.items())}
    low, high, nominal = ({name: getattr(atoms[name], end) for name in start} for end in ("lo", "hi", "middle"))
    shares = {name: (_FIRST_SHARE + _GOLDEN * k) % 1 for k, name in enumerate(start)}
    inner = {name: low[name] + share * (high[name] - low[name]) for name, share in shares.items()}
    mixed = {name: (high if share > 0.5 else low)[name] for name, share in shares.items()}
    least = {name: min(max(0.0, low[name]), high[name]) for name in start}
    singles = [nominal | {name: x} for name, x in least.items() if abs(x) < _FAR * abs(start[name])]
    points = [start, low, high, mixed, least, *singles, inner]
    return list({tuple(point.values()): point for point in points}.values())


def evaluated(lft: LFT, atoms: Mapping[str, Atom], points: Sequence[Point], about: Point | None = None) -> PointValues:
    """[[A, B], [C, D]] at each point. The channels multiply by the distance from `about`, by default the origins."""
    about = {name: origin(atom) for name, atom in atoms.items()} if about is None else about
    names = lft.names
    gains = np.array([[point[name] - about[name] for name in names] for point in points])
    return closed(lft.states_last().M, gains)


def require_matrices(
    built: PointValues, written: PointValues, atoms: Mapping[str, Atom], points: Sequence[Point]
) -> None:
    """Refuse state-space matrices that differ from the written ones at one of the points."""
    require_same(built, written, lambda k, i, j: _cause(atoms, points[k]))


def require_response(
    lft: LFT,
    written: Callable[[Point], Mapping[tuple[int, int], tuple[fmpq_poly, fmpq_poly]]],
    atoms: Mapping[str, Atom],
    discrete: bool,
) -> None:
    """Refuse a realization whose response, near the written poles, is not that of the written polynomials."""
    points, n = trial_points(atoms), len(lft.where(None))
    built = evaluated(lft, atoms, points)
    rows, columns = system_scale(built.value[-1], n, discrete)
    for point, S, terms in zip(points, built.value / rows * columns, built.terms / rows * columns, strict=True):
        entries = written(point)
        dens = {str(den): den for _, den in entries.values()}.values()
        poles = [crowding(den / den.leading_coefficient(), discrete, float(discrete))[1] for den in dens]
        at = near_poles(np.concatenate([[], *poles]), discrete, _DAMPING)

        def cause(k: int, i: int, j: int, point: Point = point, at: np.ndarray = at) -> str:
            values = "".join(f", {name} = {value:g}" for name, value in point.items())
            return (
                "double precision cannot hold this transfer function in state-space form: its poles are too many or "
                "too close, or a range is too wide. Multiply sections of low order, or use iqc.ss. The response of "
                f"entry [{i}, {j}] differs at {at[k]:.9g}{values}"
            )

        ours = response(S, n, at, terms - abs(S))
        require_same(ours, polynomial_response(entries, lft.shape, at), cause, RESPONSE_ERROR)


def _cause(atoms: Mapping[str, Atom], point: Point) -> str:
    moved = [name for name, value in point.items() if value != origin(atoms[name])]
    far = [name for name in moved if abs(point[name]) < _FAR * abs(origin(atoms[name]))]
    ranges = ", ".join(f"{name} in [{atoms[name].lo:g}, {atoms[name].hi:g}]" for name in far or moved)
    where = ", ".join(f"{name} = {point[name]:g}" for name in far or moved)
    if far:
        return (
            f"the range is too wide for double precision: with {ranges}, a term of the model is lost in the rounding "
            "of the nominal one. Give a nominal= near the geometric mean, or analyze the range in pieces. An entry "
            f"differs at {where}"
        )
    return (
        "a term of the model is too small for double precision, beside others that cancel. Leave it out if it is "
        f"rounding noise, or make the difference a parameter. An entry differs at {where or 'the nominal'}"
    )

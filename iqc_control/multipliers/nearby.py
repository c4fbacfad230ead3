"""The J-spectral factor of a strictly PN multiplier close to one that is only PN, and may have no factor itself.

After a move by the share ε of its peak, Π has a factor (thesis Lemma 12). If Π has none, as [[0, z], [1/z, 0]], that
factor is as large as ε^(-1/2), and rounding it to doubles costs 1e-16 / ε. The two errors meet near 1e-8, so no factor
in doubles comes closer than that, and its Riccati equation needs more than double precision.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
from flint import arb_mat

from ..kernel.arb import high_precision
from ..numerics.exact import as_balls
from ..numerics.scaling import channel_scale
from ..numerics.statespace import Array, Realization, realization
from .j_spectral import j_spectral, perturbed, row_mixing, signature, signed_root
from .popov import RESIDUAL, FactorizationError, PopovFunction, relative_error
from .positivity import is_positive

NEARBY = 1e-6
"""The largest relative distance of a nearby factorization. It leaves a factor of 100 for the filter's conditioning."""

MOVES = (0.4 * RESIDUAL, 3 * RESIDUAL, 0.1 * NEARBY, 0.5 * NEARBY)
"""The moves to try, as shares of the peak. The first leaves room for rounding within `RESIDUAL`."""

NEGLIGIBLE = 1e-6
"""A diagonal entry below this share of its row would allow a move so small that rounding hides it."""

SIGN_STEPS, SETTLED = 200, 1e-20
"""The sign iteration converges quadratically after about log2(1 / damping) steps, and stops at this relative change."""

MOST_STATES = 100
"""The largest filter that is factored in high precision, whose cost grows as the cube of the order."""
NOISE = RESIDUAL / 100  # the share of its peak by which a multiplier may miss being PN
NEAR_ENOUGH = 2.5  # an error within this many times the move ends the search


def is_nearly_pn(psi: Realization, M: Array, nv: int) -> bool:
    """Whether Π is PN but for 1e-10 of its peak, which is the noise that a realization of high order carries."""
    psi, M = perturbed(psi, M, NOISE * signature(nv, psi.D.shape[1]) @ _sizes(PopovFunction(psi, M).peaks))
    return is_positive(psi, M, slice(nv)) and is_positive(psi, -M, slice(nv, None))


def nearby_j_spectral(psi: Realization, M: Array, nv: int) -> tuple[Realization, Array]:
    """The closest factor found: within `RESIDUAL` of Π where doubles allow that, and otherwise within `NEARBY`.

    The first moves respect each channel's own size. The last ones are equal in all channels, which is better
    conditioned, and their distance is measured in the given units only.
    """
    popov, J = PopovFunction(psi, M), signature(nv, psi.D.shape[1])
    if not popov.peaks.any():
        raise FactorizationError("no factor is near a multiplier that is zero")

    def distances(sizes: Array, balanced: bool) -> Iterator[tuple[float, Realization]]:
        precise = [(move, True) for move in MOVES if len(psi.A) <= MOST_STATES]
        for move, in_bits in [(MOVES[0], False), *precise]:
            moved = perturbed(psi, M, move / np.sqrt(len(J)) * J @ sizes)
            with contextlib.suppress(FactorizationError, np.linalg.LinAlgError, ZeroDivisionError):
                factor = _precise_factor(*moved, nv) if in_bits else j_spectral(*moved, nv)[0]
                error = relative_error(PopovFunction(factor, J)(popov.grid), popov.samples, balanced)
                yield error, factor
                if error <= NEAR_ENOUGH * move:  # a larger move would be further away
                    return

    for sizes, balanced in (_sizes(popov.peaks), True), (np.full(len(J), popov.peaks.max()), False):
        error, factor = min(distances(sizes, balanced), key=lambda found: found[0], default=(np.inf, psi))
        if error <= NEARBY:
            return factor, J
    raise FactorizationError(f"no factor within {NEARBY:g} of it could be computed")


def _sizes(peaks: Array) -> Array:
    """Each channel's diagonal entry or, if that is negligible, the largest size that the distance allows."""
    own, unit = peaks.diagonal(), channel_scale(peaks) ** -2.0
    return np.where(own > NEGLIGIBLE * unit, own, np.minimum(unit, peaks.max()))


def _precise_factor(psi: Realization, M: Array, nv: int) -> Realization:
    """The factor of a strictly PN multiplier, computed in high precision and rounded at the end."""
    popov = PopovFunction(psi, M)
    channels, balanced = channel_scale(popov.peaks), popov.psi
    n, m = balanced.B.shape
    with high_precision():
        step, output = as_balls(np.hstack([balanced.A, balanced.B])), as_balls(np.hstack([balanced.C, balanced.D]))
        state, inputs = as_balls(np.eye(n, n + m)), as_balls(np.eye(m, n + m, n))
        form = output.transpose() * as_balls(M) * output
        X = _riccati(step, state, inputs, form, bool(psi.dt))
        if psi.dt:
            form += step.transpose() * X * step - state.transpose() * X * state
        else:
            form += step.transpose() * X * state + state.transpose() * X * step
        H = inputs * form * inputs.transpose()
        monic = _solve(H, inputs * form)  # [K I]
        closed = _rounded((step - step * inputs.transpose() * monic) * state.transpose())
        root = as_balls(row_mixing(popov, _rounded(monic)[:, :n], channels) * channels)
        rows, weight = _rounded(_solve(root.transpose(), monic)), _rounded(root * H * root.transpose())
    if not popov.time.holds(np.linalg.eigvals(closed)).all() or (np.linalg.eigvalsh(weight) > 0).sum() != nv:
        raise FactorizationError("the factor is not stably invertible")
    rows = signed_root(weight) @ rows
    return realization(psi.A, psi.B, rows[:, :n] / popov.scale, rows[:, n:], psi.dt, "the J-spectral factor")


def _riccati(step: arb_mat, state: arb_mat, inputs: arb_mat, Q: arb_mat, discrete: bool) -> arb_mat:
    """The stabilizing solution, from the sign of the Hamiltonian matrix.

    J. D. Roberts, "Linear model reduction and solution of the algebraic Riccati equation by use of the sign function",
    1980, with the scaling by the determinant of R. Byers, 1987. `state` and `inputs` pick those out of (state, input),
    and `step` is [A B].
    """
    n = state.nrows()
    if discrete:  # with y = (x⁺ + x) / 2 and y' = x⁺ - x, the change of x'Xx is the derivative of y'Xy
        change = _solve(state.transpose() * (step + state) / 2 + inputs.transpose() * inputs, _eye(step.ncols()))
        step, Q = (step - state) * change, change.transpose() * Q * change
    top, bottom = as_balls(np.eye(n, 2 * n)), as_balls(np.eye(n, 2 * n, n))
    gradient = Q * state.transpose() * top + step.transpose() * bottom
    u = -_solve(inputs * Q * inputs.transpose(), inputs * gradient)
    motion = step * (state.transpose() * top + inputs.transpose() * u)
    Z = top.transpose() * motion - bottom.transpose() * state * (gradient + Q * inputs.transpose() * u)
    for _ in range(SIGN_STEPS):
        size = (abs(Z.mid().det().mid()) ** (0.5 / n)).mid()
        Z, last = (Z / size + _solve(Z, _eye(2 * n)) * size) / 2, Z
        if abs(_rounded(Z - last)).max() <= SETTLED * abs(_rounded(Z)).max():
            break
    Z += _eye(2 * n)  # it now vanishes on the stable subspace, which is spanned by [I; X]
    left, right = Z * bottom.transpose(), Z * top.transpose()
    return -_solve(left.transpose() * left, left.transpose() * right)


def _eye(n: int) -> arb_mat:
    return as_balls(np.eye(n))


def _rounded(M: arb_mat) -> Array:
    return np.array(M.mid().entries(), float).reshape(M.nrows(), M.ncols())


def _solve(A: arb_mat, B: arb_mat) -> arb_mat:
    return A.solve(B, algorithm="approx").mid()

"""One conic problem, handed to Clarabel directly or to any solver through cvxpy.

A *stack* is an array (unknown, copy, row, column) of symmetric or Hermitian matrices. It stands for the inequalities
`sum(x[i] * stack[i, copy]) >= 0`, one per copy.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import clarabel
import numpy as np
from scipy.sparse import csc_array

from ..numerics.statespace import Array

ACCURACY = 1e-8  # that is asked of a general solver


class SolverFailure(ArithmeticError):
    """The solver returned no point."""


def checked_solver(solver: str | None) -> str | None:
    """A user's `solver=` in upper case, after making sure that it can run."""
    if solver is None:
        return None
    if not isinstance(solver, str):
        raise TypeError(f"solver must be a name such as 'CLARABEL', 'SCS' or 'MOSEK', not {solver!r}")
    name = solver.upper()
    if name == "CLARABEL":
        return name

    import cvxpy

    if name not in cvxpy.installed_solvers():
        hint = "; install the extra iqc_control[mosek]" if name == "MOSEK" else ""
        raise ValueError(f"solver {solver!r} is not installed (cvxpy has {', '.join(cvxpy.installed_solvers())}){hint}")
    if name == "MOSEK":
        import mosek

        try:
            with mosek.Env() as environment:
                environment.checkoutlicense(mosek.feature.pts)
        except mosek.Error as error:
            raise ValueError(f"MOSEK has no valid licence; leave out solver= to use the default. {error}") from error
    try:
        cvxpy.Problem(cvxpy.Minimize(0), [cvxpy.Variable((3, 3), symmetric=True) >> 0]).get_problem_data(name)
    except cvxpy.SolverError as error:
        raise ValueError(f"solver {solver!r} cannot solve semidefinite programs") from error
    return name


def minimize(
    cost: Array, unit: Array, stacks: Sequence[Array], solver: str | None, accuracy: float = ACCURACY
) -> tuple[Array, list[Array]]:
    """Minimize `cost @ x` subject to `unit @ x == 1` and the stacks. Returns x and each stack's dual matrices."""
    real = [_real(stack) for stack in stacks]
    if not all(np.isfinite(array).all() for array in (cost, unit, *real)):
        raise SolverFailure("the problem's data are not finite")
    if solver in (None, "CLARABEL"):
        x, duals = _clarabel(cost, unit, real, accuracy)
    else:
        x, duals = _cvxpy(cost, unit, real, solver)
    if not np.isfinite(x).all():
        raise SolverFailure("the solver returned no finite point")
    return x, [_complex(Z) if np.iscomplexobj(stack) else Z for Z, stack in zip(duals, stacks, strict=True)]


def _real(stack: Array) -> Array:
    if not np.iscomplexobj(stack) or stack.shape[-1] == 1:
        return stack.real
    return np.concatenate(
        [np.concatenate([stack.real, -stack.imag], -1), np.concatenate([stack.imag, stack.real], -1)], -2
    )


def _complex(Z: Array) -> Array:
    n = Z.shape[-1] // 2
    return Z[:, :n, :n] + Z[:, n:, n:] + 1j * (Z[:, n:, :n] - Z[:, :n, n:]) if n else Z


@cache
def _triangle(n: int) -> tuple[Array, Array, Array]:
    i, j = np.tril_indices(n)
    return i, j, np.where(i == j, 1.0, 2**0.5)


@cache
def _zeros(n: int) -> csc_array:
    return csc_array((n, n))


def _clarabel(cost: Array, unit: Array, stacks: Sequence[Array], accuracy: float) -> tuple[Array, list[Array]]:
    columns, cones = [unit[:, None]], [clarabel.ZeroConeT(1)]
    for stack in stacks:
        _, copies, n, _ = stack.shape
        i, j, weight = _triangle(n)
        columns.append((stack[..., i, j] * -weight).reshape(len(cost), -1))
        cones += [clarabel.NonnegativeConeT(copies)] if n == 1 else [clarabel.PSDTriangleConeT(n)] * copies
    A = np.hstack(columns).T
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.chordal_decomposition_enable = False, 1, False
    settings.equilibrate_enable = False  # callers pass orthonormal data, on which it causes numerical errors
    settings.tol_gap_rel = settings.tol_gap_abs = settings.tol_feas = accuracy
    rows, count = A.shape
    unknown, row = A.T.nonzero()
    dense = csc_array((A.T[unknown, row], row, np.searchsorted(unknown, np.arange(count + 1))), A.shape)
    problem = clarabel.DefaultSolver(_zeros(count), cost, dense, np.eye(1, rows)[0], cones, settings)
    try:
        solution = problem.solve()
    except BaseException as error:  # a Rust panic is no Exception
        if type(error).__name__ != "PanicException":
            raise
        raise SolverFailure(f"Clarabel stopped: {error}") from None
    if "Infeasible" in str(solution.status):
        raise SolverFailure(f"Clarabel reports {solution.status}")
    duals = []
    z, ends = np.array(solution.z), accumulate(part.shape[1] for part in columns)
    for stack, (start, stop) in zip(stacks, pairwise(ends), strict=True):
        i, j, weight = _triangle(stack.shape[-1])
        Z = np.empty(stack.shape[1:])
        Z[:, i, j] = Z[:, j, i] = z[start:stop].reshape(len(Z), -1) / weight
        duals.append(Z)
    return np.array(solution.x), duals


def _cvxpy(cost: Array, unit: Array, stacks: Sequence[Array], solver: str) -> tuple[Array, list[Array]]:
    import cvxpy

    x = cvxpy.Variable(len(cost))
    groups = []
    for stack in stacks:
        _, copies, n, _ = stack.shape
        flat = stack.reshape(len(cost), copies, -1)
        if n == 1:
            groups.append([x @ flat[..., 0] >= 0])
        else:
            groups.append([(x @ flat[:, k]).reshape((n, n), order="C") >> 0 for k in range(copies)])
    problem = cvxpy.Problem(cvxpy.Minimize(cost @ x), [unit @ x == 1, *(c for group in groups for c in group)])
    try:
        # These are the steps of problem.solve, without its warning of an inaccurate point: the check judges that.
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
        solution = chain.invert(chain.solve_via_data(problem, data, solver_opts={}), inverse)
    except cvxpy.SolverError as error:
        raise SolverFailure(f"{solver} failed") from error
    if solution.status not in cvxpy.settings.SOLUTION_PRESENT:
        raise SolverFailure(f"{solver} reports {solution.status}")
    problem.unpack(solution)
    duals = [np.array([c.dual_value for c in group]) for group in groups]
    return x.value, [Z.reshape(stack.shape[1:]) for Z, stack in zip(duals, stacks, strict=True)]

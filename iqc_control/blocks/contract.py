"""A test of a block's IQCs against simulations of its members."""

import copy
import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..kernel.lmi import Linear, OpenProgram
from ..kernel.signals import Signals
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..numerics.statespace import Array
from ..numerics.validation import at_rate, count, flag, number, positive, sample_time
from ..sdp.backends import minimize
from .base import Block, Member
from .members import Schedule

SAMPLES, KNOTS = 1200, 20  # of a continuous horizon, and of the inputs, which are linear between knots
DISCRETE_ERROR, JUMP_ERROR, GRID_ERROR = 1e-6, 2e-2, 4e-3  # relative, of an integral: by steps, with a jump, without
SOLVER_ERROR, ROUNDING = 1e-7, 1e-12  # further allowances: of the cost's norm, and of the signals' energy
ROUNDS = 3  # of the search for the worst multiplier and the worst input, in turn
LARGEST_WEIGHT = 10  # bounds each unknown, as a multiple of the multiplier's trace
FEWEST_STEPS = 4  # of a discrete horizon, so that a sum can end within its first half


class IQCSimulation:
    """A block's claims and a time grid. Signals are arrays indexed (time, entry, run)."""

    def __init__(self, block: Block, time: Time, basis: Basis, finite: bool, smooth: bool, horizon: float):
        self.block, self.time, self.program = block, time, OpenProgram()
        self.s = Signals(self.program, time, basis.at(time), block.centre, smooth, finite)
        self.s.state(block)
        self.step = 1 if time.discrete else horizon / SAMPLES
        self.t = np.arange(int(horizon)) if time.discrete else (np.arange(SAMPLES) + 0.5) * self.step
        self.envelope = time.rho**self.t * np.exp(-time.decay * self.t)

    def states(self, A: Array, B: Array, u: Array) -> Array:
        """The states of (A, B) from rest."""
        n, drive = len(A), B @ u
        x = np.zeros((len(u) + 1, *drive.shape[1:]))
        if not self.time.discrete:
            held = scipy.linalg.expm(np.block([[A, np.eye(n)], [np.zeros((n, 2 * n))]]) * self.step)
            A, drive = held[:n, :n], held[:n, n:] @ drive
        for k, push in enumerate(drive):
            x[k + 1] = A @ x[k] + push
        return x[:-1] if self.time.discrete else (x[:-1] + x[1:]) / 2

    def output(self, member: Member, v: Array) -> Array:
        """w, for a linear system, a schedule of gains, or a map that takes one column per sample."""
        if self.block.one is not self.block:
            single = copy.copy(self)
            single.block = self.block.one
            return np.hstack([single.output(member, part) for part in np.split(v, v.shape[1] // single.block.nv, 1)])
        system = self.block.realize(member, self.time.dt)
        if system is not None:
            return system.D @ v + (system.C @ self.states(system.A, system.B, v) if len(system.A) else 0)
        if isinstance(member, Schedule):
            gains = np.array([member(t) for t in self.t.tolist()])
            return gains @ v if gains.ndim == 3 else gains[:, None, None] * v
        return member(v.swapaxes(0, 1).reshape(v.shape[1], -1)).reshape(-1, len(v), v.shape[2]).swapaxes(0, 1)

    def sources(self, respond: Callable[[Array], Array], knots: Array) -> Array:
        """The sources, weighted by the rate, for inputs that pass through the knots in the horizon's first third."""
        s, spacing = self.s, self.step * max(len(self.t) // (3 * KNOTS), 1)
        offsets = self.t[:, None] / spacing - np.arange(KNOTS)
        hats = np.maximum(1 - abs(offsets), 0) * self.envelope[:, None]
        v = np.tensordot(hats, knots, 1)
        out, x = respond(v), np.zeros((len(v), s.width, v.shape[2]))
        x[:, : s.nv], x[:, s.nv : s.nv + s.nw] = v, out[:, : s.nw] - self.block.centre @ v
        x[:, s.unknown_columns] = out[:, s.nw :]
        if s.derivative_columns:
            slopes = -np.sign(offsets) * (hats > 0) * self.envelope[:, None] / spacing - self.time.decay * hats
            x[:, s.derivative_columns] = np.tensordot(slopes, knots, 1)
        if s.state_columns:
            x[:, s.state_columns] = self.states(s.motion()[:, s.state_columns], s.motion(), x)
        return x / self.envelope[:, None, None]


def check_block(
    block: Block,
    dt: float = 0,
    basis: Basis | None = None,
    *,
    rho: float = 1.0,
    decay: float = 0.0,
    finite: bool = False,
    smooth: bool = True,
    horizon: float = 60,
    members: int = 8,
    seed: int = 0,
    respond: Callable[[IQCSimulation, Member, Array], Array] = IQCSimulation.output,
) -> None:
    """Raise `AssertionError` if the centre or a drawn member is seen to break an IQC that the block claims.

    For each member it alternates between the admissible multiplier that is worst for an input and the input that is
    worst for a multiplier. Passing is evidence, not proof: it sees relative faults above 1e-6 in discrete time, and
    above 4e-3 in continuous time (2e-2 for inputs that start with a jump). In continuous time a fault near that
    size may be the grid's own; then it shrinks with the horizon.

    Parameters
    ----------
    block : Block
    dt : float or True, optional
        The timebase, as in python-control.
    basis : Basis, optional
        The multipliers' dynamics. By default they are constant.
    rho, decay : float, optional
        The rate, in discrete and in continuous time.
    finite : bool, optional
        Whether to ask for IQCs that hold on every finite horizon.
    smooth : bool, optional
        Whether the block may use the derivative of its input.
    horizon : float, optional
        In steps or time units. Inputs end after a third of it; soft IQCs need the filters at rest by its end.
    members : int, optional
        How many members to draw.
    seed : int, optional
        That of the random draws.
    respond : callable, optional
        Maps (trial, member, v) to w, followed by the block's unknown signals if it has any.

    Raises
    ------
    AssertionError
        If a member breaks an IQC.
    TypeError, ValueError
        If an argument has the wrong type or value, or the block has no IQC in this setting.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> check_block(iqc.Parameter(-1, 2), dt=1, basis=iqc.Basis(poles=[0.5]), rho=0.9)
    """
    for what, value, kind in (("block", block, Block), ("basis", Basis() if basis is None else basis, Basis)):
        if not isinstance(value, kind):
            raise TypeError(f"{what} must be a {kind.__name__}, not {value!r}")
    if not callable(respond):
        raise TypeError(f"respond must be a function of (trial, member, v), not {respond!r}")
    dt, rho, decay = float(sample_time(dt)), number(rho, "rho"), number(decay, "decay")
    time, members = at_rate(dt, None if rho == 1 else rho, decay or None), count(members, "members", least=0)
    horizon = number(horizon, "horizon", least=FEWEST_STEPS) if dt else positive(horizon, "horizon")
    block.check_timebase(dt)
    trial = IQCSimulation(block, time, basis or Basis(), flag(finite, "finite"), flag(smooth, "smooth"), horizon)
    s, n, rng = trial.s, trial.program.count, np.random.default_rng(count(seed, "seed", least=0))
    forms = (s.form(terms) for terms in (s.terms, s.jump_terms, s.instant_terms))
    claims, jump, instant = (F.dense(n) if isinstance(F, Linear) else np.zeros((n, *F.shape)) for F in forms)
    cones = trial.program.cones()
    unit = np.sum([np.einsum("ucii->u", cone) for cone in cones], axis=0)
    cones.append((LARGEST_WEIGHT * unit[:, None] + np.hstack([np.eye(n), -np.eye(n)]))[..., None, None])

    for k in range(members + 1):
        member = block.draw(rng, dt) if k else block.centre
        end = len(trial.t) - 1 if s.soft else int(rng.integers(1, len(trial.t) // 2))
        sudden = bool(dt) or (s.smooth and k % 3 == 2)  # whether v may start with a jump, which the grid blurs
        accuracy = DISCRETE_ERROR if dt else JUMP_ERROR if sudden else GRID_ERROR
        impulses = np.eye(KNOTS * s.nv).reshape(KNOTS, s.nv, -1)[..., 0 if sudden else s.nv :]
        parts = [claims * trial.step, jump, -instant * (k % 2)]

        def run(knots: Array, k: int = k, member: Member = member, end: int = end) -> list[Array]:
            """The samples on which each part acts."""
            rest = np.eye(s.nw + len(s.unknown_columns), s.nw) @ block.centre
            x = trial.sources(lambda v: respond(trial, member, v) if k else rest @ v, knots)
            return [x[:end], np.pad(knots[:1], [(0, 0), (0, s.width - s.nv), (0, 0)]), x[end : end + 1] * rho]

        each, knots = run(impulses), rng.normal(size=impulses.shape[2:])
        for _ in range(ROUNDS):
            samples = run(impulses @ knots[:, None] * math.exp(rng.normal(0.5, 1)))
            moments = [x[..., 0].T @ x[..., 0] for x in samples]
            cost = np.sum([np.tensordot(F, M) for F, M in zip(parts, moments, strict=True)], axis=0)
            y = minimize(cost / (np.linalg.norm(cost) or 1), unit, cones, None)[0]
            found = [np.tensordot(y, F, 1) for F in parts]
            sizes = [np.sqrt(M.diagonal()) for M in moments]
            scale = sum(size @ abs(F) @ size for F, size in zip(found, sizes, strict=True))
            if cost @ y < -accuracy * scale - SOLVER_ERROR * np.linalg.norm(cost) - ROUNDING * moments[0].trace():
                raise AssertionError(
                    f"{block} claims an IQC that its member {member} breaks: "
                    f"by time {trial.t[end]:.4g} the sum is {cost @ y / scale:.2g} times its terms' size"
                )
            gram = sum(np.tensordot(x, F @ x, ([0, 1], [0, 1])) for F, x in zip(found, each, strict=True))
            knots = np.linalg.eigh(gram)[1][:, 0]

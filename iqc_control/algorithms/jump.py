"""Loops whose matrices switch at random."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import control as ct
import numpy as np
from numpy.typing import ArrayLike

from ..blocks.base import Block
from ..interconnection.loop import Loop
from ..kernel.arrays import distribution
from ..kernel.check import Certificate
from ..kernel.lmi import OpenProgram
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.jump import MarkovChain
from ..kernel.timebase import Time
from ..multipliers.basis import Basis
from ..multipliers.multiplier import Multiplier
from ..numerics.limits import within
from ..numerics.statespace import Array, Realization, common_dt, realize
from ..numerics.validation import at_rate, matrix
from ..quantities import rate_in
from ..result import Result, Rows
from ..search.answer import answer
from ..search.options import TOLERANCE
from .inputs import store
from .jump_norms import JumpGain, JumpH2
from .modes import MOST_MODES, Modes
from .moments import worst_member
from .rates import BestRate, Convergence, Method, method_options

STATES_FOR_DYNAMICS = 16  # above this the automatic basis is constant
FASTEST, BASIS_SPEED = 4, 3  # the fastest rate sought, in the modes' fastest speed; the basis pole, in their mean one
AT_REST = 1e-12  # a speed below this share of the fastest is 0


@dataclass(frozen=True, eq=False, init=False, repr=False)
class JumpSystem:
    """The loop v = G w, w = sign * Δ(v), where G switches at random between modes that share their state.

    The switching does not depend on the state, and a member of a block is fixed before the modes are drawn: it learns
    of them only through its input.

    Parameters
    ----------
    modes : list of StateSpace
        Of one size and timebase. The blocks sit on their first inputs and outputs.
    delta : Block, Multiplier or list of them, optional
        As in `Feedback`. It may be empty.
    probabilities : array_like, optional
        In discrete time, of each mode, which is drawn anew at every step. By default they are equal.
    transition : matrix, optional
        In place of that, a Markov chain. In discrete time entry (i, j) is the probability that mode j follows mode i.
        In continuous time it is the rate of that jump, and each row sums to zero.
    sign : {+1, -1}, optional
        As in `Feedback`.

    Raises
    ------
    ValueError
        If the modes differ in size or timebase, or the probabilities or rates do not add up.

    References
    ----------
    O. L. V. Costa, M. D. Fragoso and R. P. Marques, "Discrete-Time Markov Jump Linear Systems", 2005.

    Examples
    --------
    >>> lost, received = ct.ss(1.2, 0, 0, 0, dt=1), ct.ss(0.2, 0, 0, 0, dt=1)
    >>> round(JumpSystem([lost, received], probabilities=[0.3, 0.7]).rate().bound, 3)
    0.678
    """

    tag = "problem.jump_system/1"

    modes: Modes

    def __init__(
        self,
        modes: Iterable[ct.StateSpace],
        delta: Block | Multiplier | Iterable[Block | Multiplier] = (),
        probabilities: ArrayLike | None = None,
        *,
        transition: ArrayLike | None = None,
        sign: int = +1,
    ):
        plants = _plants(modes)
        first = Loop(plants[0], delta, sign)
        transition = _transition(len(plants), first.time.discrete, probabilities, transition)
        store(self, modes=Modes(tuple(plants), first.delta, first.sign, transition))

    @classmethod
    def _from_fields(cls, modes: Modes) -> "JumpSystem":
        plants = [plant.system() for plant in modes.plants]
        return cls(plants, modes.delta, transition=modes.transition, sign=modes.sign)

    def __repr__(self) -> str:
        loop = self.modes.loops[0]
        clock = f"dt={loop.plant.dt}" if loop.time.discrete else "continuous"
        sizes = f"{len(self.modes.loops)} modes, {len(loop.plant.A)} states"
        return f"JumpSystem({sizes}, {clock}, {list(loop.delta)}, sign={loop.sign:+d})"

    def analyze(
        self,
        rho: float | None = None,
        *,
        decay: float | None = None,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
        basis: Basis | None = None,
    ) -> Result:
        """Prove that every member is stable in mean square, perhaps at a given rate.

        Parameters
        ----------
        rho, decay : float, optional
            The rate to prove, in discrete or in continuous time.
        tol, solver, effort, progress, basis : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            True if the claim is certified.

        Examples
        --------
        >>> lost, received = ct.ss(1.2, 0, 0, 0, dt=1), ct.ss(0.2, 0, 0, 0, dt=1)
        >>> bool(JumpSystem([lost, received], probabilities=[0.6, 0.4]).analyze())
        True
        """
        options = method_options(self.modes.time, tol, solver, effort, progress, basis)
        return answer(Convergence(self._method(basis), options, at_rate(self.modes.time.dt, rho, decay)))

    def rate(
        self,
        *,
        tol: float | None = None,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
        basis: Basis | None = None,
    ) -> Result:
        """Prove how fast every member converges: the mean of ‖x‖² decays as ρ^(2k), or as exp(-2 decay t).

        Parameters
        ----------
        tol, solver, effort, progress, basis : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result
            Its `bound` is the smallest ρ, or the largest decay rate.

        Examples
        --------
        >>> lost, received = ct.ss(1.2, 0, 0, 0, dt=1), ct.ss(0.2, 0, 0, 0, dt=1)
        >>> round(JumpSystem([lost, received]).rate().bound, 3)
        0.86
        """
        options = method_options(self.modes.time, tol, solver, effort, progress, basis)
        return answer(BestRate(self._method(basis, rate_in(self.time).name), options))

    def gain(
        self,
        *,
        tol: float = TOLERANCE,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
        basis: Basis | None = None,
    ) -> Result:
        """Prove that every member is stable in mean square, and bound the gain from d to e.

        The mean energy of e is at most the square of the bound times that of d, from rest and from any first mode. The
        input d may depend on the modes up to the present one.

        Parameters
        ----------
        tol, solver, effort, progress, basis : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the modes have no inputs and outputs beyond those of the blocks.

        Examples
        --------
        >>> lost, received = ct.ss(1.2, 1, 1, 0, dt=1), ct.ss(0.2, 1, 1, 0, dt=1)
        >>> round(JumpSystem([lost, received]).gain().bound, 1)
        7.2
        """
        options = method_options(self.time, tol, solver, effort, progress, basis)
        return answer(JumpGain(self._method(basis), self.modes, options))

    def h2(
        self,
        *,
        tol: float = TOLERANCE,
        solver: str | None = None,
        effort: float = 1.0,
        progress: bool = False,
        basis: Basis | None = None,
    ) -> Result:
        """Prove that every member is stable in mean square, and bound the H2 norm from d to e.

        Its square is the mean energy of e after a unit impulse, summed over the entries of d, when the modes have a
        stationary distribution. For a linear member that is the steady variance of e under unit white noise.

        Parameters
        ----------
        tol, solver, effort, progress, basis : optional
            As for every question of a `Feedback`.

        Returns
        -------
        Result

        Raises
        ------
        ValueError
            If the modes have no inputs and outputs beyond those of the blocks.

        Examples
        --------
        >>> lost, received = ct.ss(1.2, 1, 1, 0, dt=1), ct.ss(0.2, 1, 1, 0, dt=1)
        >>> round(JumpSystem([lost, received]).h2().bound, 2)
        1.96
        """
        options = method_options(self.time, tol, solver, effort, progress, basis)
        return answer(JumpH2(self._method(basis), self.modes, options))

    @property
    def time(self) -> Time:
        """The timebase."""
        return self.modes.time

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The sets that the questions are about."""
        return self.modes.loops[0].blocks

    def _method(self, basis: Basis | None, question: str = "stability") -> Method:
        modes, scalings = self.modes, {}

        def claim_at(time: Time, basis: Basis) -> GraphClaim:
            key = basis, time.weighted, *(s.width for s in modes.statements(OpenProgram(), time, basis))
            if key not in scalings:  # a rate drops the filters that are too slow for it
                scalings[key] = modes.scaling(time, basis)
            return GraphClaim(self, question, time, basis, scalings[key], MarkovChain())

        method = Method(
            self, modes.time, claim_at, (None, None), "Try a richer basis= or smaller blocks.", self._details
        )
        try:
            worst, bases = worst_member(modes), list(self._bases())
        except np.linalg.LinAlgError:
            return method._replace(bases=(), advice="A mode is ill-posed with a member of the blocks.")
        fastest = 1.0 if modes.time.discrete else FASTEST * max(self._speeds(), default=1.0)
        return method._replace(worst=worst, bases=bases if basis is None else [basis], fastest=fastest)

    def _details(self, certificate: Certificate | None) -> Rows:
        rows: Rows = (("feedback sign", f"{self.modes.sign:+d}"),)
        if certificate is not None and isinstance(certificate.claim, GraphClaim):
            rows += (("basis", str(certificate.claim.basis)),)
        return rows if self.blocks else ()

    def _speeds(self) -> Array:
        """How fast the modes move about the blocks' centres, per step or time unit."""
        poles = np.concatenate([loop.response.poles for loop in self.modes.loops])
        speeds = abs(poles - self.modes.time.discrete)
        return speeds[speeds > AT_REST * speeds.max()]

    def _bases(self) -> Iterator[Basis]:
        """The constant basis, then one pole somewhat faster than the loop."""
        loop, speeds = self.modes.loops[0], self._speeds()
        yield Basis()
        order = len(loop.plant.A) + 2 * sum(block.nv for block in loop.blocks if block.uses)
        if len(loop.plant.A) < order <= STATES_FOR_DYNAMICS / math.sqrt(self.modes.storages) and len(speeds):
            speed = BASIS_SPEED * math.exp(np.log(speeds).mean())
            yield Basis(poles=(max(1 - speed, 0.0) if loop.time.discrete else -speed,))


def _plants(modes: Iterable[ct.StateSpace]) -> list[Realization]:
    if isinstance(modes, ct.InputOutputSystem) or not isinstance(modes, Iterable):
        raise TypeError("modes must be a list of StateSpace systems")
    given = list(modes)
    within("modes", len(given), MOST_MODES)
    if not given:
        raise ValueError("modes need one size and some states, but there is none")
    for mode in given:
        if not isinstance(mode, ct.StateSpace):
            raise TypeError(f"modes share their state, so each must be a StateSpace, not {type(mode).__name__}")
    plants = [realize(mode, f"mode {i}") for i, mode in enumerate(given)]
    dt = common_dt(*(mode.dt for mode in given), what="the modes")
    return [replace(plant, dt=dt) for plant in plants]


def _transition(count: int, discrete: bool, probabilities: ArrayLike | None, transition: ArrayLike | None) -> Array:
    if transition is None:
        if not discrete:
            raise ValueError("continuous modes need transition=, the rates of the jumps between them")
        row = np.full(count, 1 / count) if probabilities is None else matrix(probabilities, "probabilities").ravel()
        if probabilities is not None and (row.size != count or np.squeeze(probabilities).ndim > 1):
            raise ValueError(
                f"probabilities must have one entry for each of the {count} modes, not shape {np.shape(probabilities)}"
            )
        distribution(row, "probabilities")
        return np.tile(row, (count, 1))
    if probabilities is not None:
        raise ValueError("give probabilities or transition, not both")
    return matrix(transition, "transition")

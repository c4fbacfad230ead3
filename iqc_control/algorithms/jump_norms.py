"""gain() and h2() of a jump system, in mean square."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..analysis.loop_question import need_performance
from ..blocks.base import Member
from ..kernel.check import Certificate
from ..kernel.theorems.graph import GraphClaim
from ..kernel.theorems.jump import MarkovChain
from ..numerics.budget import OPERATION, spend
from ..numerics.statespace import Array, Realization
from ..quantities import GAIN, H2, Quantity
from ..result import Rows, WorstCase
from ..search.driver import Search
from ..search.graph_search import LeastNorm
from ..search.options import Options
from ..search.question import Attained, Question
from ..search.strategy import Strategy, Tightness
from .modes import Modes
from .moments import MOMENTS_OF_A_WITNESS, corners, example
from .rates import Convergence, Method

NEWTON_STEPS = 40  # of policy iteration, which converges quadratically except at the gain itself
RANGE = 1e6  # the gain is sought up to this many times the H2 norm
FINER = 20  # the attained gain is found to tol over this
SETTLED, SETTLED_AT_0 = 1e-7, 1e-9  # the change of a policy that ends its iteration: by entry, and of the largest


class JumpNorm(Question[object]):
    """A subclass gives the quantity, and its value for a linear member that is stable."""

    quantity: Quantity

    def __init__(self, method: Method, modes: Modes, options: Options):
        need_performance(modes.loops[0], f"{self.quantity.name}()")
        super().__init__(method.subject, options)
        self.method, self.modes, self.stability = method, modes, Convergence(method, options)
        self.refuted, self.members = self.stability.refuted, list[Member]()

    def value(self, chain: "LinearChain") -> float:
        raise NotImplementedError

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.refuted:
            return
        modes = self.modes
        modes.within_size(len(modes.plants[0].A), len(modes.plants))
        for members in corners(modes.loops[0]):
            with contextlib.suppress(np.linalg.LinAlgError):
                if (chain := LinearChain.of(modes, members)) and (value := self.value(chain)) > (self.worst or 0):
                    self.worst, self.members = value, members
        for basis in self.method.bases:
            scaling = modes.scaling(modes.time, basis, performance=True)
            claim = GraphClaim(self.subject, self.quantity.name, modes.time, basis, scaling, MarkovChain())
            yield LeastNorm(claim, self.options)

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if self.refuted:
            return None, self.method.worst[1]
        return self.worst, None if self.worst is None else example(self.modes.loops[0], self.members)

    def details(self, certificate: Certificate | None) -> Rows:
        return self.method.details(certificate)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        return self.stability.unproven(search, stop, witness)


class JumpH2(JumpNorm):
    quantity = H2

    def value(self, chain: "LinearChain") -> float:
        return chain.h2()


class JumpGain(JumpNorm):
    quantity = GAIN

    def value(self, chain: "LinearChain") -> float:
        """By bisection, from the worst value so far. The end that is returned is one that an input exceeds."""
        low = self.worst or (chain.h2() or 1.0) / RANGE
        if not chain.exceeds(low):
            return 0.0
        high = low * RANGE**2
        while high > low * (1 + self.options.tol / FINER):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if chain.exceeds(middle) else (low, middle)
        return low


class LinearChain:
    """A jump system without blocks: its coupled Lyapunov and Riccati equations (Costa, Fragoso and Marques, 2005)."""

    def __init__(self, systems: Sequence[Realization], transition: Array, discrete: bool):
        self.A, self.B, self.C, self.D = (np.array([getattr(G, name) for G in systems]) for name in "ABCD")
        self.transition, self.discrete = transition, discrete

    @classmethod
    def of(cls, modes: Modes, members: Sequence[Member]) -> "LinearChain | None":
        """`None` if it is too large or unstable, or a member is only approximated."""
        closed = [system for loop in modes.loops if (system := loop.closed(members)) is not None]
        if not closed or not (modes.time.discrete or len(closed[0].A) == len(modes.plants[0].A)):
            return None
        if closed[0].A.size * len(closed) > MOMENTS_OF_A_WITNESS:
            return None
        chain = cls(closed, modes.transition, modes.time.discrete)
        return None if chain._energy(chain.A, 0 * chain.A) is None else chain

    def _energy(self, A: Array, Q: Array) -> Array | None:
        """The expected sum of x'Qx from each mode, as seen one step ahead in discrete time. `None` unless stable."""
        count, n, _ = A.shape
        eye, size = np.eye(n), count * n * n
        own = [np.kron(M.T, M.T) if self.discrete else np.kron(M.T, eye) + np.kron(eye, M.T) for M in A]
        if self.discrete:
            change = np.einsum("ij,iab->iajb", self.transition, own).reshape(size, size) - np.eye(size)
        else:
            change = np.einsum("ij,iab->iajb", np.eye(count), own).reshape(size, size)
            change += np.kron(self.transition, np.eye(n * n))
        spend(size**3 * OPERATION)
        try:
            P, test = np.linalg.solve(-change, np.c_[Q.ravel(), np.tile(eye.ravel(), count)]).T.reshape(2, count, n, n)
        except np.linalg.LinAlgError:
            return None
        if np.linalg.eigvalsh(test).min() <= 0:
            return None
        return np.einsum("ij,jab->iab", self.transition, P) if self.discrete else P

    def h2(self) -> float:
        """The H2 norm under a stationary distribution. It is given as 0 where it is infinite."""
        P, count = self._energy(self.A, self.C.mT @ self.C), len(self.A)
        if P is None or (self.D.any() and not self.discrete):
            return 0.0
        balance = np.vstack([self.transition.T - self.discrete * np.eye(count), np.ones(count)])
        stationary = np.linalg.lstsq(balance, np.eye(count + 1)[-1])[0]
        return math.sqrt(max(stationary @ np.einsum("kii->k", self.B.mT @ P @ self.B + self.D.mT @ self.D), 0))

    def exceeds(self, level: float) -> bool:
        """Whether the gain is above a level. If it were not, each feedback d = K x of policy iteration would be stable,
        and the cost would stay concave in d."""
        A, B, C, D = self.A, self.B, self.C / level, self.D / level
        K = 0 * B.mT
        for _ in range(NEWTON_STEPS):
            if (P := self._energy(A + B @ K, (C + D @ K).mT @ (C + D @ K) - K.mT @ K)) is None:
                return True
            R = np.eye(B.shape[2]) - D.mT @ D - self.discrete * B.mT @ P @ B
            if np.linalg.eigvalsh(R).min() <= 0:
                return True
            K, before = np.linalg.solve(R, (B.mT @ P @ A if self.discrete else B.mT @ P) + D.mT @ C), K
            if np.allclose(K, before, rtol=SETTLED, atol=SETTLED_AT_0 * abs(K).max()):
                break
        return False

"""Certificates, and the check that alone decides whether something is certified."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .arrays import Array
from .interval import Ball, FineBall, FinerBall
from .lmi import Choices, Matrix, Program, Replay, Weight
from .sets.base import is_ours
from .timebase import Time


class Inequality(NamedTuple):
    """The data of a claim's main dissipation inequality, for users to see and recheck."""

    A: Matrix
    B: Matrix
    Q: Matrix


class Record(NamedTuple):
    """What a proof that passed the check consists of, beside its numbers."""

    choices: Choices
    assumptions: tuple[str, ...]
    weights: tuple[Weight, ...]


MANY_STATES = 200  # from here on python-flint takes so long that one more precision is tried before it
SHOWN_ERROR = 1e-6  # of the arrays that a certificate shows; no proof reads them

CLAIMS: dict[str, type["Claim"]] = {}
"""Every theorem, by its tag."""


class Claim(ABC):
    """A statement about a system, together with the inequalities that prove it.

    Subclasses are frozen dataclasses of plain data: the user's problem, the claimed value, and the choices that the
    proof depends on. Whatever their fields hold, `state` must require enough to make the statement true.
    Saved proofs name the `tag`, so what a tag requires never changes.
    """

    tag: ClassVar[str]
    time: Time

    def __init_subclass__(cls) -> None:
        if "tag" in vars(cls) and CLAIMS.setdefault(cls.tag, cls) is not cls:
            raise TypeError(f"the tag {cls.tag!r} belongs to {CLAIMS[cls.tag].__name__}")

    @property
    def bound(self) -> float | None:
        """The value claimed, if the question has one."""
        return None

    @abstractmethod
    def state(self, program: Program) -> Inequality:
        """Require every inequality of the proof. A side condition that fails raises `ValueError`."""


@singledispatch
def shown_multipliers(claim: Claim, program: Replay) -> tuple[Any, ...]:
    """The multipliers that a proof's values stand for. No check uses them; `interconnection` registers the cases."""
    return ()


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that can be rechecked without a solver.

    In discrete time `[A B]' P [A B] - rho² [I 0]' P [I 0] + Q` is negative definite. In continuous time the first two
    terms are `[A B]' P [I 0] + [I 0]' P [A B] + 2 decay [I 0]' P [I 0]`. The arrays are in the scaled coordinates in
    which they were checked. `claim` holds the user's problem and that scaling, `values` the multipliers' unknowns, and
    `auxiliary` the storage matrices of the side conditions. `choices` holds the lemmas that were picked for the blocks,
    and the check replays them. If it is `None`, the blocks pick again.
    """

    A: Array
    B: Array
    Q: Array
    P: Array
    rho: float
    decay: float
    claim: Claim
    values: Array
    auxiliary: tuple[Array, ...]
    choices: Choices | None = None

    def __post_init__(self) -> None:
        def frozen(array: Any) -> Array:
            array = np.array(array, float)
            array.flags.writeable = False
            return array

        for name in ("A", "B", "Q", "P", "values"):
            object.__setattr__(self, name, frozen(getattr(self, name)))
        object.__setattr__(self, "auxiliary", tuple(map(frozen, self.auxiliary)))

    def __repr__(self) -> str:
        return f"Certificate({len(self.P)} states, {len(self.values)} multiplier unknowns)"

    @cached_property
    def _record(self) -> Record:
        checked = _check(self.claim, self.values, (self.P, *self.auxiliary), self.choices, exact=False)
        if checked is None:
            raise ValueError("the certificate fails its check")
        return checked[1]

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the proof rests on and does not check, such as the IQCs of a user's block."""
        return self._record.assumptions

    @property
    def weights(self) -> tuple[Weight, ...]:
        """The lemma, the name, the kind and the shape of each unknown matrix, and its slice of `values`."""
        return self._record.weights

    @cached_property
    def multipliers(self) -> tuple[Any, ...]:
        """The multipliers found, one per block, in the user's units."""
        return shown_multipliers(self.claim, Replay(self.values, choices=self.choices))

    def verify(self, exact: bool = False) -> bool:
        """Rebuild every inequality of the proof from the user's system and test it, rounding included.

        By default this uses double precision with a rigorous error bound, and higher precision only where that cannot
        decide. It replays the recorded lemmas, and runs no heuristic.

        Parameters
        ----------
        exact : bool, optional
            Whether all of it runs in python-flint's ball arithmetic.

        Returns
        -------
        bool
            Whether the claim is proven, given `assumptions`.

        Examples
        --------
        >>> import control as ct
        >>> import iqc_control as iqc
        >>> iqc.Feedback(ct.tf(1, [1, 1]), iqc.Sector(0, 5), sign=-1).analyze().certificate.verify(exact=True)
        True
        """
        if not isinstance(exact, bool | np.bool_):
            raise TypeError(f"exact must be True or False, not {exact!r}")
        if (self.rho, self.decay) != (self.claim.time.rho, self.claim.time.decay):
            return False
        checked = _check(self.claim, self.values, (self.P, *self.auxiliary), self.choices, exact)
        return checked is not None and all(map(_agrees, (self.A, self.B, self.Q), checked[0]))


def certify(
    claim: Claim, values: Array, storages: Sequence[Array], choices: Choices | None = None
) -> Certificate | None:
    """The certificate for a proposed solution, or `None` if it fails the check. There is no other way to one.

    Without `choices` the blocks pick their lemmas, and the certificate records them.
    """
    checked = _check(claim, values, storages, choices, exact=False)
    if checked is None:
        return None
    rebuilt, record = checked
    A, B, Q = (M.mid for M in rebuilt)
    time, (P, *auxiliary) = claim.time, storages
    found = Certificate(A, B, (Q + Q.T) / 2, P, time.rho, time.decay, claim, values, tuple(auxiliary), record.choices)
    vars(found)["_record"] = record
    return found


def _check(
    claim: Claim, values: Array, storages: Sequence[Array], choices: Choices | None, exact: bool
) -> tuple[Inequality, Record] | None:
    if not all(np.isfinite(array).all() for array in (values, *storages)):
        return None
    small = all(len(P) < MANY_STATES for P in storages)
    for kind in () if exact else (Ball, FineBall) if small else (Ball, FineBall, FinerBall):
        try:
            with np.errstate(all="ignore"):
                program = Replay(values, storages, kind, choices)
                rebuilt = _stated(claim, program)
                if program.holds():
                    return rebuilt
                if program.refuted():
                    return None
        except (ValueError, FloatingPointError):
            pass  # this precision cannot decide

    from .arb import high_precision

    with high_precision() as exact_kind, np.errstate(all="ignore"):
        program = Replay(values, storages, exact_kind, choices)
        try:
            rebuilt = _stated(claim, program)
        except ValueError:
            return None
        return rebuilt if program.holds() else None


def _stated(claim: Claim, program: Program) -> tuple[Inequality, Record]:
    if not is_ours(type(claim)):
        program.assume(f"the theorem {type(claim).__name__} is true")
    inequality = Inequality(*map(program.constant, claim.state(program)))
    return inequality, Record(tuple(program.choices), tuple(program.assumptions), tuple(program.weights))


def _agrees(shown: Array, rebuilt: Matrix) -> bool:
    """Whether an array that the certificate shows is, up to rounding, the one that was checked."""
    mid = rebuilt.mid
    return shown.shape == mid.shape and bool((abs(shown - mid) <= SHOWN_ERROR * abs(mid).max(initial=0)).all())

"""Sets of operators that are known only by the IQCs that a user declares."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from ..arrays import Array, Matrices
from ..timebase import Time
from .base import UNLABELLED, OperatorSet, stretch


class DeclaredIQC(Protocol):
    """The claim that r'Mr, with r = psi (v, w) or psi (v, w, dv/dt), has a nonnegative sum or integral.

    It is made for the infinite horizon or, if `hard`, for every finite one; and for each rate that `holds_at` accepts.
    """

    @property
    def psi(self) -> Matrices: ...
    @property
    def M(self) -> Array: ...
    @property
    def nv(self) -> int: ...
    @property
    def nw(self) -> int: ...
    @property
    def hard(self) -> bool: ...
    @property
    def derivative(self) -> bool: ...
    def __hash__(self) -> int: ...
    def holds_at(self, rho: float | None = None, decay: float | None = None) -> bool: ...


@dataclass(frozen=True, repr=False)
class DeclaredSet(OperatorSet):
    """Bounded causal operators that satisfy some IQCs or, with `factor`, their multiples from 0 to that factor."""

    factor: float | None = field(default=None, kw_only=True)

    def iqcs(self, time: Time) -> tuple[DeclaredIQC, ...]:
        """The IQCs that are declared to hold at this rate."""
        raise NotImplementedError

    def seems_pn(self, iqc: DeclaredIQC, time: Time) -> bool:
        """Whether a test in floating point finds the weighted multiplier PN. A proof lists that as assumed."""
        return False

    def seems_passive(self, iqcs: tuple[DeclaredIQC, ...], time: Time) -> bool:
        """Whether such a test finds the hypothesis that `Declared` calls passive. A proof lists that as assumed."""
        return False

    def grown(self, factor: float) -> Self:
        return replace(self, factor=stretch(self.factor or 1.0, 0.0, factor), **UNLABELLED)

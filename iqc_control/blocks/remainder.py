"""The block that covers the difference between a sampled plant's LFT and its members' exact zero-order holds."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
import scipy.linalg

from ..kernel.filters import orthogonal
from ..kernel.lemmas.base import Lemma, Setting
from ..kernel.lemmas.small_gain import SmallGain
from ..kernel.sets.remainder import RemainderSet
from ..numerics.floats import JUST_BELOW
from ..numerics.guard import closed
from ..numerics.statespace import Array
from ..numerics.validation import matrix
from .base import Block, Member, set_number

Rows = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class HoldError:
    """exp(X) less its truncation, for two LFTs: each a matrix, and the names of the parameters on its first channels.

    `parameters` holds each name with its origin and its nominal. The error is `left @ value @ right`.
    """

    tag = "hold_error/1"

    exponent: tuple[Rows, tuple[str, ...]]
    truncation: tuple[Rows, tuple[str, ...]]
    parameters: tuple[tuple[str, float, float], ...]
    left: Rows
    right: Rows

    def __post_init__(self) -> None:
        left, right = (matrix(M, "the error of a hold") for M in (self.left, self.right))
        known = {name for name, *_ in self.parameters}
        for M, names in (self.exponent, self.truncation):
            shape = (len(names) + len(left), len(names) + right.shape[1])
            if matrix(M, "the error of a hold").shape != shape or not known.issuperset(names):
                raise ValueError("the parts of a hold's error do not fit each other")

    def value(self, values: Mapping[str | None, Member]) -> Array:
        offsets = {
            name: np.asarray(values.get(name, nominal), float).flat[0] - origin
            for name, origin, nominal in self.parameters
        }
        X, truncated = (
            closed(np.array(M), np.array([[offsets[name] for name in names]])).value[0]
            for M, names in (self.exponent, self.truncation)
        )
        if not np.isfinite(X + truncated).all():
            raise np.linalg.LinAlgError("the plant is ill-posed at these values")
        return np.linalg.pinv(self.left) @ (scipy.linalg.expm(X) - truncated) @ np.linalg.pinv(self.right)


@dataclass(frozen=True, repr=False)
class Remainder(RemainderSet, Block):
    """To a proof, a small constant matrix. To a member of the loop, the one that makes its hold exact."""

    tag = "set.remainder/1"

    _: KW_ONLY
    error: HoldError

    uses = ()

    def __post_init__(self) -> None:
        set_number(self, "growth", least=1)
        if sorted(self.shape) != sorted((len(self.error.left[0]), len(self.error.right))) or not self.bounds:
            raise ValueError("a remainder needs a bound, and the shape of its error or of the transpose")
        super().__post_init__()

    def __repr__(self) -> str:
        return f"Remainder(of the zero-order hold in {', '.join(self.follows)}, name={self.name!r})"

    @property
    def follows(self) -> tuple[str, ...]:
        return tuple(name for name, *_ in self.error.parameters)

    def _given(self, values: Mapping[str | None, Member]) -> Member:
        return self.error.value(values)

    @property
    def furthest_growth(self) -> float:
        return max(factor for factor, _ in self.bounds) / self.growth * JUST_BELOW

    @property
    def radius(self) -> float:
        return self.facts.norm or 1.0

    def lemmas(self, setting: Setting) -> tuple[Lemma, ...]:
        """Constant scalings do for a block this small."""
        return (SmallGain(orthogonal((), setting.time)),)

    def contains(self, member: Member, dt: float = 0) -> bool:
        """Whatever is given is replaced by the value that follows from the parameters."""
        return True

    def draw(self, rng: np.random.Generator, dt: float) -> Member:
        return self.centre

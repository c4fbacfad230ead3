"""Numbers that a design chooses."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from ..numerics.validation import lower_end, number
from .arithmetic import Arithmetic
from .expressions import Atom, Expression, origin, require_between, variable
from .systems import UncertainSystem, names_of

NEARBY = 2.0**-6
"""The share of its start within which a model must be well-posed. The search itself avoids values where it is not."""


@dataclass(frozen=True, repr=False)
class Tunable(Arithmetic):
    """A number that `tune()` chooses. It takes part in arithmetic as a `Parameter` does.

    Until it is tuned, a model holds it at its start. Tunables with the same name are one number.

    Parameters
    ----------
    start : float
        The first value to try. Its size also tells the search what a large change is.
    lo, hi : float, optional
        Limits that the tuned value keeps.
    name : str
        Its key in `Design.values`.

    Raises
    ------
    TypeError, ValueError
        If the name is missing, or the start is not within the limits.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> K = iqc.Tunable(2, name="kp") + iqc.Tunable(1, lo=0, name="ki") / iqc.tf("s")
    >>> print(K.at(kp=5).D)
    [[5.]]
    """

    start: float
    lo: float = -math.inf
    hi: float = math.inf
    _: KW_ONLY
    name: str = ""

    def __post_init__(self) -> None:
        start, lo = number(self.start, "start of Tunable"), lower_end(self.lo, "lo of Tunable")
        vars(self).update(start=start, lo=lo, hi=number(self.hi, "hi of Tunable", infinite=True))
        if not (self.name and isinstance(self.name, str)):
            raise TypeError(f"a Tunable needs a name, under which its value is reported: add name=... to {self!r}")
        if not self.lo < self.hi:
            raise ValueError(f"Tunable needs lo < hi, but lo = {self.lo} and hi = {self.hi}")
        require_between(f"the start of {self.name}", self.start, self.lo, self.hi)

    def __repr__(self) -> str:
        limits = "".join(f", {end}={x!r}" for end, x in (("lo", self.lo), ("hi", self.hi)) if math.isfinite(x))
        return f"Tunable({self.start!r}{limits}, name={self.name!r})"

    @property
    def expression(self) -> Expression:
        return variable(NearStart(self))


@dataclass(frozen=True, repr=False)
class NearStart:
    """A `Tunable` as an `Atom`. The arithmetic tests its models on a finite range, so it gets one about the start."""

    tunable: Tunable
    rate = 0.0

    def __repr__(self) -> str:
        return repr(self.tunable)

    @property
    def name(self) -> str:
        return self.tunable.name

    @property
    def middle(self) -> float:
        return self.tunable.start

    @property
    def lo(self) -> float:
        return self.middle - NEARBY * (abs(self.middle) or 1)

    @property
    def hi(self) -> float:
        return self.middle + NEARBY * (abs(self.middle) or 1)

    @property
    def allowed(self) -> tuple[float, float]:
        """The values that `at` takes."""
        return self.tunable.lo, self.tunable.hi


def tunables(atoms: Mapping[str, Atom]) -> dict[str, Tunable]:
    """The tunables among the atoms, in the order of their names."""
    return {name: atom.tunable for name, atom in sorted(atoms.items()) if isinstance(atom, NearStart)}


def chosen(among: Iterable[Tunable], values: Mapping[str, float]) -> dict[str, float]:
    """A value for each tunable: the one given, after a check, or else its start."""
    known = {tunable.name: tunable for tunable in among}
    found = {name: tunable.start for name, tunable in known.items()}
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"there is no Tunable named {name!r}; the tunables are {list(known)}")
        found[name] = number(value, f"the value of {name}")
        require_between(name, found[name], known[name].lo, known[name].hi)
    return found


def substituted(system: UncertainSystem, values: Mapping[str, float | Atom]) -> UncertainSystem:
    """The system with each tunable replaced: by a number, or by an atom with the same origin."""
    own = {name: values[name] for name in tunables(system.atoms)}
    fixed = {name: x - origin(system.atoms[name]) for name, x in own.items() if isinstance(x, int | float)}
    atoms = {name: atom for name, atom in (system.atoms | own).items() if not isinstance(atom, int | float)}
    names = names_of(system) | {"name": system.name, "states": system.state_labels}
    return UncertainSystem(system.diagram.at(fixed), atoms, system.dt, **names)

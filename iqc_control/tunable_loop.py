"""A loop whose model holds tunables. It stands at their starts, and keeps the way to build it at other values."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import control as ct

from .blocks.base import Member
from .blocks.parameter import Parameter
from .interconnection.loop import Delta, Plant
from .interconnection.time_varying import TimeVarying
from .lft.expressions import Atom, merged
from .lft.systems import UncertainSystem, uncertain
from .lft.tunable import NearStart, Tunable, chosen, substituted, tunables
from .simulation.responses import SimulatedLoop

if TYPE_CHECKING:
    from .design.goals import Design, Goal

Builder = TypeVar("Builder", bound=Callable[..., "TunableLoop"])


@dataclass(frozen=True)
class Template:
    """The parts of a model, some of which hold `tunables`, and the call that makes a loop of such parts."""

    build: Callable[[list[Any]], Any]
    parts: tuple[Any, ...]
    tunables: dict[str, Tunable]

    @classmethod
    def of(cls, build: Callable[[list[Any]], Any], parts: Sequence[object]) -> "Template | None":
        """`None` if no part holds a tunable."""
        systems = [_as_system(part) for part in parts]
        found = tunables(merged(system.atoms for system in systems if isinstance(system, UncertainSystem)))
        return cls(build, tuple(systems), found) if found else None

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped, unused-ignore]

        return _unpickled, (cloudpickle.dumps(vars(self)),)  # pickle refuses python-control's systems

    def with_values(self, values: Mapping[str, float | Atom]) -> list[Any]:
        return [substituted(part, values) if _holds_tunables(part) else part for part in self.parts]

    def at(self, values: Mapping[str, float]) -> Any:
        """The loop without tunables. Those that are left out are at their starts."""
        return self.build(self.with_values(chosen(self.tunables.values(), values)))

    def opened(self) -> Any:
        """The loop in which each tunable is a `Parameter` of its name, and so has channels of its own."""
        atoms = {name: NearStart(tunable) for name, tunable in self.tunables.items()}
        return self.build(
            self.with_values({name: Parameter(a.lo, a.hi, nominal=a.middle, name=name) for name, a in atoms.items()})
        )

    def controller(self, values: Mapping[str, float]) -> ct.StateSpace | None:
        """The parts that hold tunables, side by side. `None` if one is improper or also uncertain."""
        tuned = [substituted(part, values) for part in self.parts if _holds_tunables(part)]
        if any(part.atoms or not part.proper for part in tuned):
            return None
        systems = [part.nominal() for part in tuned]
        return systems[0] if len(systems) == 1 else ct.append(*systems)


def _unpickled(data: bytes) -> Template:
    return Template(**pickle.loads(data))


def _as_system(part: object) -> object:
    """A diagram that python-control has made of uncertain systems, as one of them."""
    inner = getattr(part, "syslist", ())
    return uncertain(part) if any(_holds_tunables(_as_system(each)) for each in inner) else part


def _holds_tunables(part: Any) -> bool:
    return isinstance(part, UncertainSystem) and bool(tunables(part.atoms))


def taking_tunables(build: Builder) -> Builder:
    """Lets a function that makes a loop of a list of parts take parts with tunables."""

    @wraps(build)
    def built(parts: Any, *arguments: Any, **keywords: Any) -> "TunableLoop":
        parts = list(parts) if isinstance(parts, Iterable) else [parts]
        template = Template.of(lambda fixed: build(fixed, *arguments, **keywords), parts)
        return build(parts, *arguments, **keywords) if template is None else template.at({})._made_from(template)

    return cast(Builder, built)


def _of_one_part(kind: type, delta: Delta, sign: int, parts: list[Any]) -> Any:
    return kind(*parts, delta, sign)


class TunableLoop(SimulatedLoop):
    """A loop that `tune()` can change. Every other method sees its tunables at their starts."""

    _template: Template | None = None

    def __init__(self, G: Plant | TimeVarying, delta: Delta, sign: int = +1):
        delta = list(delta) if isinstance(delta, Iterable) else delta
        template = Template.of(partial(_of_one_part, type(self), delta, sign), [G])
        if template is not None:
            (G,) = template.with_values(chosen(template.tunables.values(), {}))
            self._made_from(template)
        super().__init__(G, delta, sign)

    def _made_from(self, template: Template) -> Self:
        vars(self)["_template"] = template
        return self

    def _passed_on(self, derived: Self, derive: Callable[[Self], Self]) -> Self:
        """A loop that was derived from this one, with the same tunables."""
        if (template := self._template) is None or derived is self:
            return derived
        return derived._made_from(replace(template, build=lambda parts: derive(template.build(parts))))

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | ({"_template": self._template} if self._template else {})

    @property
    def tunables(self) -> dict[str, Tunable]:
        """The loop's tunables, by name."""
        return dict(self._template.tunables) if self._template else {}

    def tuned(self, values: Mapping[str, float] | None = None, /, **named: float) -> Self:
        """The loop with its tunables fixed, and its blocks as they are.

        Parameters
        ----------
        values : dict, optional
            Values by name, such as `design.values`. A tunable that is left out is at its start.
        **named : float
            The same as keywords.

        Returns
        -------
        Feedback

        Raises
        ------
        ValueError
            If a name is unknown, or a value is outside its limits.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> loop = iqc.interconnect(iqc.tf([1], [1, iqc.Parameter(1, 2, name="a") + iqc.Tunable(0, name="k")]))
        >>> round(loop.gain().bound, 2), round(loop.tuned(k=3).gain().bound, 2)
        (1.0, 0.25)
        """
        given = chosen(self.tunables.values(), {**(values or {}), **named})
        return self._template.at(given) if self._template else self

    def at(self, /, *values: Member, **named: Member) -> ct.NonlinearIOSystem:
        if len(values) == 1 and isinstance(given := values[0], Mapping):
            return self.at(**{**given, **named})
        fixed = {name: named.pop(name) for name in self.tunables if name in named}
        return self.tuned(fixed).at(*values, **named) if fixed else super().at(*values, **named)

    at.__doc__ = SimulatedLoop.at.__doc__

    def tune(
        self,
        objective: "Goal | str" = "gain",
        *constraints: "Goal",
        starts: int | None = None,
        executor: Executor | None = None,
        effort: float = 1.0,
        progress: bool | None = None,
    ) -> "Design":
        """Choose the loop's `Tunable` numbers for the best proven value of one goal, under any others.

        The search is local, and needs no stabilizing start. Ctrl-C ends it, and returns the best design so far.

        Parameters
        ----------
        objective : Goal or str, optional
            What to optimize, by default the worst-case gain. If it has a limit, the design must also meet that.
        *constraints : Goal
            Goals with limits.
        starts : int, optional
            How many starts to try: the tunables' own, and random ones from a fixed seed. By default 4.
        executor : concurrent.futures.Executor, optional
            Where the starts run, as in `sweep`. The design does not depend on it.
        effort : float, optional
            A factor on the work that the search may do.
        progress : bool, optional
            Whether to show the best value so far. By default a long run shows it on a terminal and in a notebook.

        Returns
        -------
        Design
            It is true if every goal is proven. Otherwise it is the best design found, and its `reason` names the goal
            that fails and the member that blocks it.

        Raises
        ------
        TypeError, ValueError
            If the loop has no tunables, or a goal is no question that it can be asked.

        References
        ----------
        P. Apkarian, M. N. Dao and D. Noll, "Parametric robust structured control design", IEEE Transactions on
        Automatic Control, 2015.

        Examples
        --------
        >>> import iqc_control as iqc
        >>> k = iqc.Tunable(0, lo=0, hi=3, name="k")
        >>> design = iqc.interconnect(iqc.feedback(iqc.tf([1], [1, iqc.Parameter(-1, 1, name="a")]), k)).tune()
        >>> design.values, round(design.result.bound, 2)
        ({'k': 3.0}, 0.5)
        """
        from .design.loops import tune_loop
        from .design.model import Effort

        if self._template is None:
            raise ValueError("the loop has nothing to tune: write its gains as iqc.Tunable(start, name=...)")
        return tune_loop(self._template, [objective, *constraints], Effort.of(starts, executor, effort), progress)

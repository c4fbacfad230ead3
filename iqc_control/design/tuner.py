"""The one tuner. It has the analysis judge what a fast model proposes, and then searches on the analysis itself."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import control as ct
import numpy as np
from scipy.optimize import minimize
from tqdm.auto import tqdm

from ..lft.tunable import Tunable
from ..numerics.budget import allowing
from ..numerics.statespace import Array
from ..numerics.validation import flag
from .goals import STRONGEST, Design, Goal, answers, goals_for, shortfall, strength

EVALUATIONS, TOLERANCE = 200, 2e-3  # the defaults of a search
FIRST_SIMPLEX, FIRST_SIMPLEX_IF_MODELLED = 0.5, 0.2  # its size, without and after a model's descent
NEXT_SIMPLEX = 0.1  # its size at each restart
SHRUNK = 5  # a simplex search ends at its first size over this
FAR = 1e9  # an attained value counts as at most this, so that an unstable member's cost is finite
RETREAT = 4  # by which factor the values fall while nothing is proven
AT_LIMIT = 0.05  # a value within this share of its limit is searched on the scale of one far from it

Values = dict[str, float]

PENALTY = 20.0
"""The price of missing a limit by 1%, in percent of the objective. It must exceed what the limit really costs."""

UNPROVEN = 4 * PENALTY * STRONGEST
"""The cost of a goal without a proof, which exceeds that of any with one."""

MOST_RETREATS = 20
"""How often values without a proof are divided by 4, which covers twelve decades."""

REACH = 30.0
"""How far a logarithmic coordinate may move, so that its exponential stays finite."""

QUIET = 3.0
"""The seconds after which a run counts as long, and shows its progress."""


class Model(Protocol):
    """A quick estimate of some goals, with an optimizer of its own."""

    def proposals(self, tuner: "Tuner") -> Iterator[Values]:
        """Values for the analysis to judge. Each is judged before the next is asked for."""

    def promising(self) -> Values | None:
        """The best values so far, for a search that is interrupted."""

    def suffices(self, design: Design) -> bool:
        """Whether the estimate agrees with the analysis of a design, so that a search on the analysis gains nothing."""


def cost(design: Design) -> float:
    """What the search minimizes. Without a proof, the value that a member attains shows the way."""
    total = -strength(design.result, design.result.bound)
    for goal, result in zip(design.goals, design.results, strict=True):
        if result.certified:
            total += PENALTY * shortfall(goal, result) if goal is not design.goals[0] else 0.0
        else:
            total += UNPROVEN + math.log1p(min(abs(result.attained or 1), FAR))
    return total


def rank(design: Design) -> tuple[bool, float]:
    """A design that meets every goal comes before all that do not."""
    return not design, cost(design)


class Tuner:
    """Searches for the values at which a subject best meets some goals.

    Parameters
    ----------
    build : callable
        Makes the subject from a dict of values. It is anything with the methods that the goals name. A `ValueError`
        marks values as unusable, except at the start.
    goals : list of Goal or str
        The objective, and then the constraints.
    tunables : list of Tunable
        The numbers of the search on the analysis. Without any, only the model's proposals are judged.
    controller : callable, optional
        Gives `Design.controller` from the values.
    """

    def __init__(
        self,
        build: Callable[[Values], object],
        goals: Sequence[Goal | str],
        tunables: Sequence[Tunable],
        controller: Callable[[Values], ct.StateSpace | None] = lambda values: None,
    ):
        self.build, self.tunables, self.controller = build, list(tunables), controller
        self.start = {tunable.name: tunable.start for tunable in tunables}
        self.goals = tuple(goals_for(build(self.start), goals))
        self.judged: dict[tuple[tuple[str, float], ...], Design | None] = {}
        self.best: Design | None = None
        self._spent, self._work = 0.0, math.inf
        self.show: Callable[[str], None] = lambda text: None

    def run(
        self,
        model: Model | None = None,
        evaluations: int = EVALUATIONS,
        tol: float = TOLERANCE,
        progress: bool | None = None,
        work: float = math.inf,
    ) -> Design:
        """The best design. The search on the analysis ends at a relative gain of `tol`, or after so many analyses. The
        whole search ends when all analyses together have done so many nominal seconds of `work`.
        """
        interrupted, self._work = False, work
        try:
            with self._showing(progress):
                for values in model.proposals(self) if model else ():
                    self.judge(values)
                if self.tunables and not (model and self.best is not None and model.suffices(self.best)):
                    most = len(self.judged) + evaluations
                    size = FIRST_SIMPLEX_IF_MODELLED if model else FIRST_SIMPLEX
                    self._simplex_search(lambda: len(self.judged) >= most or self.exhausted(), tol, size)
        except KeyboardInterrupt:
            interrupted = True
            if model and (promising := model.promising()) is not None:
                with contextlib.suppress(KeyboardInterrupt):  # a second one gives up on what is not yet judged
                    self.judge(promising)
        best = self.judge(self.start) if self.best is None else self.best
        assert best is not None
        return Design(best.values, self.controller(best.values), best.loop, best.goals, best.results, interrupted)

    def exhausted(self, share: float = 1.0) -> bool:
        """Whether the analyses have done this share of the work that they may."""
        return self._spent > share * self._work

    def judge(self, values: Values) -> Design | None:
        """The analysis of every goal at these values, or `None` if they make no model that takes the questions."""
        if (key := tuple(values.items())) not in self.judged:
            try:
                with allowing(math.inf) as budget:  # each analysis keeps its own allowance
                    subject = self.build(values)
                    design = Design(values, None, subject, self.goals, answers(self.goals, subject))
            except (ValueError, ZeroDivisionError):
                if not self.judged:  # then the fault is in a goal, and not in these values
                    raise
                self.judged[key] = None
                return None
            self._spent += budget.spent
            self.judged[key], self.best = design, min(design if self.best is None else self.best, design, key=rank)
            self.show("nothing proven" if self.best.result.bound is None else f"proven {self.best.result.bound:.5g}")
        return self.judged[key]

    def _simplex_search(self, spent: Callable[[], bool], tol: float, size: float) -> None:
        """The method of Nelder and Mead, which needs no derivative and suffers a bound that is rough at `tol`."""
        first = self.judge(self.start) if self.best is None else self.best
        assert first is not None
        retreat = np.array(list(first.values.values()))
        lo, hi = np.transpose([(tunable.lo, tunable.hi) for tunable in self.tunables])

        def at(x: Array) -> float:
            values = dict(zip(self.start, x.clip(lo, hi).tolist(), strict=True))
            design = None if spent() else self.judge(values)
            return 2 * UNPROVEN * len(self.goals) if design is None else cost(design)

        def stop(_: Array) -> None:
            if spent():
                raise StopIteration

        for _ in range(MOST_RETREATS):  # smaller gains and steps are more often stable
            if at(retreat) < UNPROVEN / 2 or spent():
                break
            retreat = retreat / RETREAT
        reached = math.inf
        while self.best is not None and cost(self.best) < reached - tol and not spent():
            if self.best and self.best.result.bound is None:  # only a proof was asked for
                break
            reached, n = cost(self.best), len(lo)  # a simplex can stall on a ridge, so start anew
            point = np.array(list(self.best.values.values()))
            values, simplex = _coordinates(point, lo, hi), np.eye(n + 1, n, -1) * size
            simplex[1:] *= np.where(values(np.full(n, size)) > hi, -1, 1)
            settings = {"initial_simplex": simplex, "xatol": size / SHRUNK, "fatol": tol, "adaptive": n > 2}
            minimize(lambda u, to=values: at(to(u)), np.zeros(n), method="Nelder-Mead", callback=stop, options=settings)
            size = NEXT_SIMPLEX

    @contextlib.contextmanager
    def _showing(self, progress: bool | None) -> Iterator[None]:
        automatic = False if "ipykernel" in sys.modules else None  # None leaves it to whether there is a terminal
        hidden = automatic if progress is None else not flag(progress, "progress")
        layout = f"tuning {self.goals[0].question}: " + "{elapsed}{postfix}"
        with tqdm(bar_format=layout, disable=hidden, delay=0 if progress else QUIET, leave=bool(progress)) as bar:

            def show(text: str) -> None:
                bar.set_postfix_str(text, refresh=False)
                bar.update()

            self.show = show
            yield


def _coordinates(point: Array, lo: Array, hi: Array) -> Callable[[Array], Array]:
    """Values as a function of coordinates that are 0 at a point, and in which 1 is a large step.

    Next to a limit they are the logarithm of the distance from it, as suits a step size or a momentum below 1.
    Elsewhere they are linear near the point and logarithmic far from it.
    """
    limit = np.where(point - lo <= hi - point, lo, hi)
    near = (abs(point - limit) <= np.maximum(abs(point), 1)) & (abs(point - limit) > AT_LIMIT * abs(point))
    distance, size = np.where(near, point - limit, 0), np.where(point == 0, np.minimum(1, hi - lo), abs(point))

    def values(u: Array) -> Array:
        u = u.clip(-REACH, REACH)
        return point + np.where(near, distance * np.expm1(u), size * np.sinh(u))

    return values

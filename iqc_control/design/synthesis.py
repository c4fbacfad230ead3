"""A state-space controller for a generalized plant."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

import control as ct
import numpy as np

from ..interconnection.loop import Delta, Loop, Plant
from ..loop import Feedback
from ..numerics.budget import affords
from ..numerics.state_names import extended
from ..numerics.statespace import Realization
from ..numerics.validation import count, one_of
from ..search.options import TOLERANCE
from .controllers import controller_of, descent_from, enlarged
from .descent import POWERS, Descent
from .dk import iterated
from .gains import Gains
from .goals import Design
from .hinfinity import bilinear, closed, reductions, sizes
from .model import FINE, WORK, Effort, SampledModel, allowance, scattered
from .targets import Target
from .tuner import Tuner, Values

REAL_SHARES = (1.0, 0.3)
"""D-K iteration takes a real parameter as complex, which is pessimistic. It runs with these shares of the radius."""

LARGE = 100
"""With more states D-K iteration takes minutes. It is then left out if a static gain can stabilize the plant."""

NEARLY = 0.1
"""The search for an order begins at the lowest whose reduced controller is within this share of the best."""

STATE_PRICE = TOLERANCE / 2
"""The share of the objective that each state must gain. A mode that gains less changes no proof by its tolerance."""

ALWAYS_LOW = 9
"""A low order is at most the plant's, which an H-infinity controller has, or else has one digit."""

GROWTH, EACH_ORDER, CHEAP = 5.0, 1.0, 0.3
"""The nominal seconds for the search for an order, for a descent on one member, and up to which it tries all starts."""

UNTUNED = 0.02  # a reduced controller is the better start if it is within this share of a tuned one of lower order
CEILING = 30.0
"""No pole is this many times as fast as those of the plant and of D-K iteration. In a singular problem ever faster
ones may gain without end, until nothing can be proven."""

GAIN_SHARE = 0.2  # random static gains are this share of the inverse of the plant's, so most leave it stable
SETTLING, FIRST_SETTLING = 2, 8  # steps toward a reduced controller's level: from a similar one's, and from none


def synthesize(
    P: Plant,
    delta: Delta,
    nmeas: int,
    ncon: int,
    order: int | None = None,
    objective: str = "gain",
    *,
    starts: int | None = None,
    executor: Executor | None = None,
    effort: float = 1.0,
    progress: bool | None = None,
) -> Design:
    """Design a controller u = K y for the best proven worst-case gain or robust performance.

    D-K iteration and model reduction give starts, and the tuner of `Feedback.tune` then moves all entries of K. The
    search is local. The problem may be singular, and may be that of an estimator or of a feedforward filter. Ctrl-C
    ends the search, and returns the best design so far.

    Parameters
    ----------
    P : StateSpace, TransferFunction or an uncertain system
        The generalized plant from [w, d, u] to [v, e, y], continuous or discrete, with its weights.
    delta : Block or a list of them
        The set of w = Δ(v), as in `Feedback`. An empty list gives an H-infinity design, unless P is itself uncertain.
    nmeas, ncon : int
        The numbers of entries of y and of u, as in `control.hinfsyn`.
    order : int, optional
        The number of states of K; 0 is a static gain. By default a low one is chosen.
    objective : {"gain", "robust_performance"}, optional
        The question of `Feedback` whose bound is minimized.
    starts, executor, effort, progress
        As in `Feedback.tune`.

    Returns
    -------
    Design
        Its `controller` is K, with the sign of `P.lft(K)`. Its `result` is the analysis of the closed `loop`.

    Raises
    ------
    TypeError, ValueError
        If the sizes leave no d or no e, or P holds a `Tunable`.

    References
    ----------
    K. Zhou, J. C. Doyle and K. Glover, Robust and Optimal Control, 1996.

    P. Apkarian and D. Noll, "Nonsmooth H-infinity synthesis", IEEE Transactions on Automatic Control, 2006.

    Examples
    --------
    >>> import iqc_control as iqc
    >>> a = iqc.Parameter(-1, 1, name="a")
    >>> P = iqc.ss(a, [[1, 1]], [[1], [0], [1]], [[0, 0], [0, 0.5], [0, 0]])  # from d and u to x, u / 2 and y = x
    >>> design = iqc.synthesize(P, [], nmeas=1, ncon=1, order=0)
    >>> bool(design), round(design.result.bound, 1)
    (True, 0.5)
    """
    loop, ny, nu = Feedback(P, delta), count(nmeas, "nmeas"), count(ncon, "ncon")
    order = None if order is None else count(order, "order", least=0)
    one_of(objective, "objective", ("gain", "robust_performance"))
    if loop.tunables:
        raise ValueError(f"P holds the tunables {list(loop.tunables)}: fix them, or close the loop and call its tune()")
    if loop.ne <= ny or loop.nd <= nu:
        raise ValueError(
            f"beyond the blocks' signals P has {loop.nd} inputs and {loop.ne} outputs, so ncon={nu} and nmeas={ny} "
            f"leave no {'output e' if loop.ne <= ny else 'input d'}"
        )
    G, none = loop.G, np.zeros(0, int)
    growing = frozenset(range(len(loop.blocks)) if objective == "robust_performance" else ())
    static = Gains(np.zeros((nu, ny)), none, none, none, none, none, none)
    target = Target(Loop(loop.plant, loop.delta), static, growing=growing)

    def realized(values: Values) -> Realization:
        n = sum(name.startswith("B") for name in values) // ny
        shapes = {"A": (n, n), "B": (n, ny), "C": (nu, n), "D": (nu, ny)}
        entries = ([values.get(f"{M}[{i},{j}]", 0.0) for i, j in np.ndindex(shape)] for M, shape in shapes.items())
        A, B, C, D = (np.reshape(M, shape) for M, shape in zip(entries, shapes.values(), strict=True))
        return Realization(A, B, C, D, G.dt)

    def build(values: Values) -> Feedback:
        whole = closed(loop.plant, realized(values))
        names = {"inputs": G.input_labels[:-nu], "outputs": G.output_labels[:-ny]}
        return Feedback(whole.system(states=extended(G.state_labels, len(whole.A)), **names), loop.delta)

    def controller(values: Values) -> ct.StateSpace:
        return realized(values).system(inputs=G.output_labels[-ny:], outputs=G.input_labels[-nu:])

    def start(model: SampledModel, circles: bool) -> Descent:
        return _Starts(target.with_circles() if circles else target, model).best(order)

    model = SampledModel(start, _entries, [0], bool(target.with_circles().circles), Effort.of(starts, executor, effort))
    return Tuner(build, [objective], [], controller).run(model, progress=progress, work=WORK * model.effort.factor)


def _entries(descent: Descent) -> Values:
    K = controller_of(descent)
    return {f"{M}[{i},{j}]": float(x) for M in "ABCD" for (i, j), x in np.ndenumerate(getattr(K, M))}


class _Starts:
    """The search for a controller from which the last descent begins."""

    def __init__(self, target: Target, model: SampledModel):
        self.target, self.model, self.effort, self.dt = target, model, model.effort.factor, target.loop.plant.dt or 0

    def best(self, order: int | None) -> Descent:
        if order == 0 or len(self.target.loop.plant.A) > LARGE:
            static = self.model.shortlisted(list(self._static()))
            if math.isfinite(static.cost):
                if order is None:
                    return self._grown(static, static, [])
                return self._descended(enlarged(self.target, self._descended(static), order)) if order else static
        with allowance(FINE, self.target, self.effort):
            rounded = {str(each.circles): each for each in map(self.target.with_circles, REAL_SHARES)}
            full = [K for each in rounded.values() if (K := iterated(each, self.model.note)) is not None]
        self._limit_speeds(full)
        if order is None:
            return self._of_low_order(full)
        found = self._reduced(full, order)[: self.model.effort.starts]
        if not (found and math.isfinite(found[0].cost)):
            found += self._static()
        return self.model.shortlisted([enlarged(self.target, each, order) for each in found])

    def _limit_speeds(self, full: list[Realization]) -> None:
        fastest = max([self.target.scales.fastest, *(abs(np.linalg.eigvals(K.A)).max(initial=0) for K in full)])
        self.target = replace(self.target, gains=replace(self.target.gains, ceiling=CEILING * fastest))

    def _static(self) -> Iterator[Descent]:
        """No feedback, and random gains about as large as the plant's are small."""
        nu, ny = self.target.gains.offset.shape
        gains = np.median(sizes(bilinear(self.target.plant(self.target.first_members()[0], 1.0), 0)), axis=0)[
            -ny:, -nu:
        ]
        units = np.sqrt(np.outer(gains.max(axis=0), gains.max(axis=1)))
        unlimited = np.full(nu * ny, np.inf)
        for x in scattered(np.zeros(nu * ny), -unlimited, unlimited, self.model.effort.starts):
            D = GAIN_SHARE * x.reshape(nu, ny) / np.where(units > 0, units, 1)
            yield descent_from(
                self.target, Realization(np.zeros((0, 0)), np.zeros((0, ny)), np.zeros((nu, 0)), D, self.dt)
            )

    def _reduced(self, full: list[Realization], order: int, like: Descent | None = None) -> list[Descent]:
        """The reductions of these controllers, the best first."""
        found = []
        for K in (K for each in full for K in reductions(each, order)):
            found.append(descent := descent_from(self.target, bilinear(K, self.dt), like.sampled[0] if like else None))
            descent.tops = [descent.sampled[0].settle(descent.x, POWERS[0], SETTLING if like else FIRST_SETTLING)]
        return sorted(found, key=lambda descent: descent.cost)

    def _of_low_order(self, full: list[Realization]) -> Descent:
        if not full:
            static = self.model.shortlisted(list(self._static()))
            return self._grown(static, static, [])
        descent = highest = self._reduced(full, max(len(K.A) for K in full))[0]
        orders = [0, 1, *range(2, highest.gains.states, 2)]
        for order in orders[self.target.needs_roll_off : highest.gains.states]:
            if (found := self._reduced(full, order, highest)[0]).cost < highest.cost + NEARLY:
                descent = found
                break
        return self._grown(descent, highest, full)

    def _grown(self, descent: Descent, highest: Descent, full: list[Realization]) -> Descent:
        """With further states while they pay their price. It exceeds a low order only to match the `highest`."""
        step = 2 * min(*self.target.gains.offset.shape, 2)  # a mode, or two for several inputs and outputs
        low = max(ALWAYS_LOW, len(self.target.loop.plant.A))
        with allowance(GROWTH, self.target, self.effort) as budget:
            descent = self._descended(descent)
            while affords():
                order, behind = descent.gains.states, _priced(descent) > _priced(highest)
                if order + 1 >= (most := highest.gains.states if behind and order + 1 >= low else low):
                    break
                order = most if order + step + 1 >= most else order + step  # a single state is not worth a descent
                starts = [descent, *self._reduced(full, order, descent)]
                tried: list[Descent] = []
                for start in sorted(starts, key=lambda each: each.cost + UNTUNED * (each is descent)):
                    if not tried or budget.spent < CHEAP * budget.effort:
                        tried.append(self._descended(enlarged(self.target, start, order)))
                larger = min(tried, key=_priced)
                if _priced(larger) >= _priced(descent) and not behind:
                    break
                descent = larger
        return min(descent, highest, key=_priced)

    def _descended(self, descent: Descent) -> Descent:
        descent.watch = self.model.watch
        with allowance(EACH_ORDER * math.sqrt(len(descent.sampled[0].members)), self.target, 1.0):
            return descent.run(POWERS[1:2])


def _priced(descent: Descent) -> float:
    return descent.cost + STATE_PRICE * descent.gains.states

"""The tuner's fast model: descents on sampled targets from several starts, which the analysis then corrects."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..numerics.budget import OPERATION, Budget, allowing
from ..numerics.floats import NEAR_ZERO
from ..numerics.statespace import Array
from ..numerics.validation import count, executor_or_none, positive
from ..result import Result
from ..sweeps import sweep
from .descent import POWERS, Descent
from .goals import Design, shortfall, strength
from .measured import sampled
from .multipliers import ProvenDiscs, shared_ports
from .sampling import SampledTarget
from .targets import ALL_VERTICES, Target
from .tuner import TOLERANCE, Tuner, Values, cost, rank

STARTS = 4
"""The default number of starts."""

ROUGH, FINE = 1.0, 3.0
"""The nominal seconds for the descent from one start, and for that from the best of them, on a small plant."""

TIE = 1e-3  # starts whose costs are this close are equally good
SPREAD, FLIPPED = 1.2, 0.15  # of random starts: the deviation of log(size), and the share that change sign
MOST_COST = 700.0  # its exponential is still finite
TIGHTENED, SPARE = 0.1, 1e-3  # the largest miss of a limit that aiming further inside can mend, and by how much more

SPARE_MARGIN, FAR_OFF = 1.3, 10.0
"""On the way to a first proof: the margin that is sought, and the factor by which the gain may rise for it."""

ALTERNATIONS = 20
"""The most descents with a proof's multipliers."""

WORK, CORRECTING = 14.0, 0.5
"""The nominal seconds of all analyses after which no further design is proposed, and the share for corrections."""

AGREEMENT, MEASURED_AGREEMENT = 0.01, 0.03
"""An analysis that is this near to the estimate confirms it. Proofs in the time domain are seldom as tight."""

CORRECTIONS = 5
"""How often members that the analysis has found may lead to a further descent."""


@dataclass(frozen=True)
class Effort:
    """The options that `tune` and `synthesize` share."""

    starts: int
    executor: Executor | None
    factor: float

    @classmethod
    def of(cls, starts: int | None, executor: Executor | None, effort: float) -> "Effort":
        executor_or_none(executor)
        return cls(STARTS if starts is None else count(starts, "starts"), executor, positive(effort, "effort"))


def allowance(work: float, target: Target, effort: float) -> AbstractContextManager[Budget]:
    """So many nominal seconds, and for each the work of a few eigenvalue problems of the plant."""
    return allowing(work * (1 + 1000 * OPERATION * len(target.loop.plant.A) ** 3), effort)


def rough(descent: Descent, effort: float) -> Descent:
    """A short descent, which tells good starts from bad ones."""
    with allowance(ROUGH, descent.sampled[0].target, effort):
        return descent.run(POWERS[:2], seek=descent.sampled[0].target.freedom > ALL_VERTICES)


@dataclass
class SampledModel:
    """A `Model` for the goals that have targets.

    Attributes
    ----------
    starts : gives the descents to begin with. It may use `shortlisted`, and is told whether to take circles.
    named : the values that a descent stands for.
    goals : for each target the index of the goal that it describes exactly, or `None`.
    circles : whether some block has a circle.
    """

    starts: Callable[["SampledModel", bool], Descent]
    named: Callable[[Descent], Values]
    goals: Sequence[int | None]
    circles: bool
    effort: Effort
    leader: Descent | None = None
    _seen: tuple[float, Values | None] = (math.inf, None)
    _show: Callable[[str], None] = field(default=lambda text: None)

    def proposals(self, tuner: Tuner) -> Iterator[Values]:
        self._show, origins = tuner.show, {}
        for circles in (False, True)[: 1 + self.circles]:
            self._seen = math.inf, None  # estimates with circles and without cannot be compared
            descent = self.starts(self, circles)
            descent.watch, self.leader = self.watch, self.leader or descent
            unpolished = self.named(descent)
            for _ in range(CORRECTIONS):
                with allowance(FINE, descent.sampled[0].target, self.effort.factor):
                    descent.run(POWERS[1:] if math.isfinite(descent.cost) else ())
                yield (values := self.named(descent))
                if (design := tuner.judge(values)) is None or not math.isfinite(descent.cost):
                    break
                if self.suffices(design):
                    return
                origins[design] = [each.target for each in descent.sampled], descent.x
                if tuner.exhausted(CORRECTING):
                    break
                with allowance(ROUGH, descent.sampled[0].target, self.effort.factor):
                    if descent.add(self._missed(descent, design), POWERS[2]):
                        descent.power = POWERS[1]
                    elif not self._tightened(descent, design):
                        break
                descent.finished = 0.0
            if tuner.best is None or not tuner.best.result.certified:  # the optimum may be too extreme to prove
                yield unpolished
        if origins and tuner.best is not None:
            last = tuner.best if tuner.best in origins else next(reversed(origins))
            yield from self._with_multipliers(tuner, last, *origins[last])

    def _with_multipliers(self, tuner: Tuner, last: Design, targets: list[Target], x: Array) -> Iterator[Values]:
        """Descents that keep the last proof's multipliers, each followed by an analysis that finds new ones.

        As long as a goal has no proof, they are those of the loop's margin, and the descent raises that.
        """
        reached = 0.0
        for _ in range(ALTERNATIONS * any(not block.facts.lti for block in targets[0].loop.blocks)):
            if proven := all(last.results):
                results = [None if k is None else last.results[k] for k in self.goals]
                chosen = list(map(_proven, targets, results))
            else:
                assert self.leader is not None
                margin, more = _more_robust(targets[0], last, FAR_OFF * self.leader.level)
                if margin <= reached * (1 + AGREEMENT):
                    return
                chosen, reached = [more], margin
            if not any(each.target.proven for each in chosen):
                return
            with allowance(ROUGH, targets[0], self.effort.factor):
                descent = Descent(chosen, x).run(POWERS[1:2])
            step, before = descent.x - x, cost(last)
            while math.isfinite(descent.cost) and not np.array_equal(descent.x, x):
                yield (values := self.named(descent))
                if (design := tuner.judge(values)) is None or (proven and rank(design) >= rank(last)):
                    break
                last, x, step = design, descent.x, 2 * step
                if not proven or tuner.exhausted():
                    break
                # New multipliers follow a step, so a longer one is often better.
                descent.x = (x + step).clip(descent.gains.lo, descent.gains.hi)
            if tuner.exhausted() or (proven and (cost(last) > before - TOLERANCE or self.suffices(last))):
                return

    def shortlisted(self, descents: Sequence[Descent]) -> Descent:
        """The best of some starts after a rough descent from each. The first wins a near tie."""
        task = partial(rough, effort=self.effort.factor)
        if self.effort.executor is None or len(descents) == 1:
            for descent in descents:
                descent.watch = self.watch
            found = list(map(task, descents))
        else:
            swept = sweep(task, self.effort.executor, descent=descents)
            found = [descent for descent in swept if descent is not None]
            for descent in found:
                self.watch(descent)
            if swept.interrupted:
                raise KeyboardInterrupt
            if swept.errors:
                raise RuntimeError(f"a start failed on the executor: {next(iter(swept.errors.values()))}")
        least = min(descent.cost for descent in found)
        return next(descent for descent in found if descent.cost <= least + TIE)

    def watch(self, descent: Descent) -> None:
        if descent.cost < self._seen[0] or descent is self.leader:
            self._seen = descent.cost, self.named(descent)
        self._show(f"cost on the samples {math.exp(min(self._seen[0], MOST_COST)):.5g}")

    def note(self, descent: Descent) -> None:
        """Keep a controller of unknown merit, as long as there is no other."""
        if self._seen[0] == math.inf:
            self._seen = math.inf, self.named(descent)
        self._show("D-K iteration")

    def promising(self) -> Values | None:
        return self._seen[1]

    def suffices(self, design: Design) -> bool:
        """Real members bound what any design nearby can reach, so a proof of their value ends the search."""
        assert self.leader is not None
        if not math.isfinite(self.leader.cost):
            return not design.result.certified
        if set(self.goals) - {None} != set(range(len(design.goals))):
            return False
        for k, each, top in zip(self.goals, self.leader.sampled, self.leader.tops, strict=True):
            if k is None:
                continue
            result, missed = design.results[k], top > 1 + AGREEMENT
            if each.target.limit is not None:
                agrees = missed or not shortfall(design.goals[k], result)
            else:
                near = MEASURED_AGREEMENT if each.target.measure else AGREEMENT
                agrees = -strength(result, result.bound) <= math.log(max(self.leader.level, NEAR_ZERO)) + near
                agrees = agrees if result.certified else missed
            if not agrees:
                return False
        return True

    def _tightened(self, descent: Descent, design: Design) -> bool:
        """Aim further inside each limit that the samples meet and the proof misses. False if there is none."""
        changed = False
        for k, each, top in zip(self.goals, descent.sampled, descent.tops, strict=True):
            missed = 0.0 if not k else shortfall(design.goals[k], design.results[k])
            if 0 < missed < TIGHTENED and top < 1 + AGREEMENT:
                each.move(each.level * math.exp(-missed - SPARE))
                changed = True
        return changed

    def _missed(self, descent: Descent, design: Design) -> list[list[Array]]:
        """For each target the members that a thorough search finds, and the analyses' own worst cases."""
        return [
            each.target.worst(descent.x, each.level, True)
            + [u for result in design.results for u in _witnessed(each, result)]
            for each in descent.sampled
        ]


def _proven(target: Target, result: Result | None) -> SampledTarget:
    """The target with the multipliers of its goal's proof, where that shows any."""
    if result is None or target.measure:
        return sampled(target)
    level = math.exp(-strength(result, result.bound))
    proven = ProvenDiscs.of(result, target.loop, level)
    return SampledTarget(replace(target, circles={}, proven=proven) if proven else target, level)


def _more_robust(target: Target, design: Design, gain: float) -> tuple[float, SampledTarget]:
    """The design's proven margin at this gain, and the target that asks for a `SPARE_MARGIN` by its multipliers."""
    whole = not (target.separate or target.gain) and target.performance == (design.loop.ne, design.loop.nd)
    try:
        margin = (whole and design.loop.margin(gain=gain)) or design.loop.margin()
    except ValueError:  # not every set can grow
        return 0.0, sampled(target)
    proven = ProvenDiscs.of(margin, target.loop, 1 / margin.bound) if margin.bound else None
    growing = frozenset(proven.multipliers if proven else ())
    target = replace(target, limit=1 / SPARE_MARGIN, growing=growing, gain=target.gain or gain, measure=None)
    return margin.bound or 0.0, SampledTarget(replace(target, circles={}, proven=proven))


def _witnessed(each: SampledTarget, result: Result) -> list[Array]:
    """The result's witness as a member of a target, if its blocks are the target's."""
    witness = result.witness
    if witness is None or not (ports := shared_ports(getattr(witness, "loop", None), each.target.loop)):
        return []
    members = [witness.values[port.entries[0]] for port in ports]
    return [each.target.coordinates(members, each.target.blocks(each.level))]


def scattered(x: Array, lo: Array, hi: Array, count: int) -> list[Array]:
    """x, and further starts from a fixed seed: each entry some times larger or smaller, and a few of the other sign."""
    rng, sizes = np.random.default_rng(0), np.where(x == 0, np.minimum(hi - lo, 1), x)
    signs = np.where(rng.random((count - 1, len(x))) < np.where(x == 0, 0.5, FLIPPED), -1, 1)
    others = sizes * np.exp(rng.normal(0, SPREAD, signs.shape))
    others = np.where((lo <= signs * others) & (signs * others <= hi), signs * others, others).clip(lo, hi)
    return [x, *others]

"""What all questions about a loop share: the search for real members, and the reasons."""

import contextlib
from collections.abc import Callable, Iterable

import numpy as np

from ..conditions import loop_conditions
from ..interconnection.loop import Loop
from ..interconnection.nominal import nominal_stability
from ..kernel.check import Certificate
from ..kernel.timebase import Time
from ..numerics.budget import allowing
from ..numerics.limits import TooLarge
from ..numerics.wording import at_frequency
from ..result import Rows, WorstCase
from ..search.driver import Search
from ..search.options import Options
from ..search.question import Attained, Question, Unanswerable
from ..search.strategy import Tightness
from ..worstcase import Hint, Worst, unstable_member
from ..worstcase.amplitudes import at_both_amplitudes, at_one_amplitude
from ..worstcase.witness import Witness
from . import reasons

HINTS = 6  # of the frequencies at which a proof is tight, from which the search for worst cases starts


class LoopQuestion(Question[Loop]):
    """A question about every member of a loop. A subclass gives `worst_member` and `confirmed` if it has a value.

    A proof can cover members, such as very long delays, that are too large to build. Then none is found.

    Attributes
    ----------
    time : the timebase, with the rate at which stability is asked.
    found : the worst member so far.
    unstable : a member that refutes every claim.
    if_unstable : what to advise beside such a member.
    growing : for a margin, which ports grow.
    looks_back : whether the value depends on what has happened, so that a storage does best with past vertices.
    """

    if_unstable = reasons.SHRINK
    growing: tuple[bool, ...] = ()
    looks_back = False

    def __init__(self, loop: Loop, options: Options, time: Time | None = None):
        options.check(loop.time)
        super().__init__(loop, options)
        self.loop, self.time = loop, time or loop.time
        self.found: Worst | None = None
        self.unstable: Worst | None = None
        self._sought_unstable = self._sought_worst = False

    def worst_member(self, loop: Loop, hints: list[Hint], thorough: bool, bound: float | None) -> Worst | None:
        """Search this loop, or one with its devices fixed, for the worst member. It may stop near a proven `bound`."""
        return None

    def confirmed(self, worst: Worst) -> float | None:
        """What a member attains, recomputed by other means than the search used."""
        return worst.value

    def require_meaning(self) -> None:
        """Raise `Unanswerable` if the question cannot be asked of these blocks, before any member is sought."""

    def test_of_decay(self) -> "Callable[..., LoopQuestion] | None":
        """If the bound is a decay rate in continuous time: the question that tests a loop at the rate of a `time=`."""
        return None

    def nominal(self) -> bool | None:
        """Whether the nominal loop is stable, if that is known. Raises `Unanswerable` if it is ill-posed."""
        try:
            return nominal_stability(self.loop, self.time)
        except np.linalg.LinAlgError:
            raise Unanswerable(reasons.ILL_POSED) from None

    def look(self) -> None:
        """The quick search, whose value is the proof's goal."""
        self._keep_worst([self._search(self.loop)])

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        if proven is None:
            self.seek_unstable(tight)
        else:
            self.seek_worst(proven, tight)

    def worst_without_proof(self, work: float) -> float | None:
        self.look()
        if self.worst is not None:
            with allowing(work):
                self.seek_worst(None, None)
        return self.worst

    def look_near(self, tight: Tightness) -> None:
        """Climb to worse members from those at which a proof resists."""
        self._keep_worst([self.found, self._search(self.loop, self._hints(tight))])

    def seek_worst(self, proven: float | None, tight: Tightness | None) -> None:
        """The thorough search, once."""
        if not self._sought_worst:
            self._sought_worst, bound = True, None if proven is None else self.quantity.value(proven)
            self._keep_worst([self.found, self._search(self.loop, self._hints(tight), True, bound)])

    def seek_unstable(self, tight: Tightness | None) -> None:
        """The search for a member that refutes every claim, once."""
        if not self._sought_unstable:
            self._sought_unstable = True
            with contextlib.suppress(TooLarge):
                self.unstable = unstable_member(self.loop, self.time, self._hints(tight))
            self.refuted = self.unstable is not None

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        if certificate is None and not self.tells_without_proof():
            self.seek_unstable(tight)
        worst, value = self.unstable or self.found, None
        if worst is not None and not at_one_amplitude(self.loop.blocks, worst.members):
            self.unstable, self.refuted = None, False  # the IQCs admit it, but it is no real member
            self._keep_worst(self._search(fixed) for fixed in at_both_amplitudes(self.loop))
            worst = self.found
        if worst is not None and worst is self.unstable:
            value = self.value_of_unstable(worst)
        elif worst is not None:
            with contextlib.suppress(TooLarge):
                value = self.confirmed(worst)
            worst = None if value is None else worst
        return value, None if worst is None else Witness.of(self.loop, worst, self.time)

    def tells_without_proof(self) -> bool:
        """Whether the member that was found explains a failure as well as an unstable one would."""
        return False

    def value_of_unstable(self, unstable: Worst) -> float | None:
        """What an unstable member attains, if that has a meaning."""
        return None

    def details(self, certificate: Certificate | None) -> Rows:
        return loop_conditions(self.loop, self.time)

    def unproven(self, search: Search, stop: str, witness: WorstCase | None) -> str:
        if search.obstacle == reasons.ILL_POSED:
            return stop
        if self.unstable is not None:
            return reasons.unstable(self.loop, self.time, witness, self.if_unstable)
        return stop if search.obstacle else reasons.unproven(self.loop, self.time, stop, bool(search.failure))

    def where(self, tight: Tightness | None) -> str:
        if tight is None or not len(tight.blocks):
            return ""
        where = at_frequency(float(self.loop.time.omega(tight.nu[0])), self.loop.plant.dt)
        return f": the inequality is tight {where}, where {self.loop.label(int(np.argmax(tight.blocks)))} weighs most"

    def _search(
        self, loop: Loop, hints: list[Hint] | None = None, thorough: bool = False, bound: float | None = None
    ) -> Worst | None:
        with contextlib.suppress(TooLarge):
            return self.worst_member(loop, hints or [], thorough, bound)
        return None

    def _keep_worst(self, found: Iterable[Worst | None]) -> None:
        self.found = min(filter(None, found), key=lambda worst: self.quantity.strength(worst.value), default=None)
        self.worst = None if self.found is None else self.found.value

    def _hints(self, tight: Tightness | None) -> list[Hint]:
        if tight is None:
            return []
        inputs = np.pad(tight.inputs, ((0, 0), (0, self.loop.plant.D.shape[1] - tight.inputs.shape[1])))
        shares = [None] * len(inputs) if tight.shares is None else tight.shares
        return [
            Hint(float(nu), row, share, tight.level)
            for nu, row, share in zip(tight.nu[:HINTS], inputs, shares, strict=False)
        ]


def need_performance(loop: Loop, call: str) -> None:
    """Refuse a loop without a channel from d to e."""
    if not (loop.nd and loop.ne):
        raise ValueError(
            f"{call} needs a performance channel, but beyond the blocks' signals G has "
            f"{loop.nd} inputs and {loop.ne} outputs"
        )

"""The search for real members that runs beside one proof, and what it has found so far."""

import contextlib
import math
from collections.abc import Iterable

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.timebase import Time
from ..numerics.limits import TooLarge
from ..worstcase import Hint, Worst, confirmed, unstable_member, worst_gain, worst_margin, worst_rate
from ..worstcase.amplitudes import at_both_amplitudes, at_one_amplitude
from ..worstcase.witness import Witness
from .driver import Prover, strength
from .frequency_engine import Tightness


class Hunt:
    """Holds the `worst` member for a question, and an `unstable` one that refutes it outright.

    A proof can cover members, such as very long delays, that are too large to build. Then nothing is found.
    """

    def __init__(self, loop: Loop, question: str, time: Time, growing: tuple[bool, ...]):
        self.loop, self.question, self.time, self.growing = loop, question, time, growing
        self.worst: Worst | None = None
        self.unstable: Worst | None = None
        self._sought_unstable = self._sought_worst = False

    def start(self) -> None:
        """The quick search, whose value is the proof's goal."""
        self.worst = self._search(self.loop, None)

    def rethink(self, prover: Prover) -> float:
        """Search harder, from where the proof is tight, and return the strength that is then ruled out."""
        if not prover.proposals and self.question != "margin":
            return -math.inf if self._seek_unstable(prover.tightness) else math.inf
        if not self._sought_worst:
            self.worst, self._sought_worst = self._worst_of([self.worst, self._search(self.loop, prover)]), True
        return math.inf if self.worst is None else strength(self.question, self.worst.value)

    def finish(self, proven: bool, tight: Tightness | None) -> tuple[float | None, Witness | None]:
        """The attained value, recomputed by independent means, and the member to show."""
        loop, question, worst, attained = self.loop, self.question, self.worst, None
        if not proven and (question != "margin" or worst is None or worst.value == 0) and self._seek_unstable(tight):
            worst = self.unstable
        if worst is not None and not at_one_amplitude(loop.blocks, worst.members):
            self.unstable = None  # the IQCs admit it, but it is no real member
            worst = self.worst = self._worst_of(self._search(pinned, None) for pinned in at_both_amplitudes(loop))
        if worst is not None and question != "stability" and (worst is self.worst or "rate" in question):
            with contextlib.suppress(TooLarge):
                attained = confirmed(loop, "rate" if "rate" in question else question, worst)
            worst = worst if attained is not None or worst is self.unstable else None
        return attained, None if worst is None else Witness.of(loop, worst, self.time)

    def _search(self, loop: Loop, prover: Prover | None) -> Worst | None:
        """Quick, or thorough if there is a proof's search to learn from."""
        thorough, hints = prover is not None, self._hints(prover.tightness if prover else None)
        bound = prover.proposals[-1][1].bound if prover and prover.proposals else None
        with contextlib.suppress(TooLarge):
            if self.question == "gain":
                return worst_gain(loop, hints, thorough, bound)
            if self.question == "margin":
                return worst_margin(loop, self.growing, hints, thorough, bound)
            if self.question != "stability":
                return worst_rate(loop, hints, thorough, bound)
        return None

    def _seek_unstable(self, tight: Tightness | None) -> bool:
        if not self._sought_unstable:
            self._sought_unstable = True
            with contextlib.suppress(TooLarge):
                self.unstable = unstable_member(self.loop, self.time, self._hints(tight))
        return self.unstable is not None

    def _worst_of(self, found: Iterable[Worst | None]) -> Worst | None:
        return min(filter(None, found), key=lambda worst: strength(self.question, worst.value), default=None)

    def _hints(self, tight: Tightness | None) -> list[Hint]:
        if tight is None:
            return []
        inputs = np.pad(tight.inputs, ((0, 0), (0, self.loop.plant.D.shape[1] - tight.inputs.shape[1])))
        return [Hint(float(nu), row) for nu, row in zip(tight.nu[:6], inputs, strict=False)]

"""What the bounds in time share: an expansion in the parameters goes first, and IQCs follow where it leaves a gap."""

import math
from collections.abc import Iterator

from ..interconnection.closure import completed
from ..interconnection.loop import Loop
from ..kernel.check import Certificate
from ..kernel.theorems.dead_times import dead_time
from ..kernel.theorems.expansions import ExpandedClaim
from ..search.driver import Search
from ..search.expanded_box import ExpandedBox
from ..search.expansions import Expansions
from ..search.options import Options
from ..search.question import Attained, Unanswerable
from ..search.strategy import Strategy, Tightness
from ..worstcase.transients import WitnessWithInput
from .h2_peak import require_norm_size
from .hard_at_rate import HardAtRate

EXPANDED_STATES = 200
"""The most for an expansion in the parameters, whose products of matrices then take seconds."""
TOO_WIDE_WITH_DELAYS = 0.025  # as `too_wide`: an echo never fades, and IQCs at a rate may then do better


class Transient(HardAtRate):
    """A bound on a response in time, whose witness comes with its input.

    Attributes
    ----------
    amplitude : of that input, or `None` for a step.
    whole : the box of all parameters, from which an expansion starts.
    near_expanded : as `near_enough`, for an expansion.
    too_wide : the gap from which on IQCs are tried after an expansion. They seldom do better, and take far longer.
    """

    title: str
    whole: ExpandedBox
    amplitude: float | None = None
    near_expanded, too_wide = (0.003, 0.01), math.log(2)

    def __init__(self, loop: Loop, options: Options, call: str):
        require_norm_size(loop, call)
        super().__init__(loop, options)

    def refuse(self) -> None:
        """Raise `Unanswerable` if the question has no answer."""

    def strategies(self, search: Search) -> Iterator[Strategy]:
        if self.nominal() is False and not any(map(dead_time, self.loop.blocks)):
            return
        expanded = self._expands
        self.look() if expanded else self.seek_worst(None, None)  # IQCs leave a gap, so a quick search saves nothing
        self.refuse()
        if expanded and self.worst != math.inf:
            blank = ExpandedClaim(self.loop, self.quantity.name, self.time, math.inf, (), (), self.amplitude or 0.0)
            yield Expansions(self, self.whole, blank, self.look_at_tube, self.near_expanded)
            if not self.limit - search.proven < self.near_expanded[1]:
                self.seek_worst(None, None)
            if self.limit - search.proven < (TOO_WIDE_WITH_DELAYS if self._has_delays else self.too_wide):
                return
            self.refuse()
        try:
            self.refuse_iqcs()
        except Unanswerable as error:
            if search.certificate is not None:
                return
            if not expanded or ringing(self.loop):
                raise
            advice = ", though a larger effort= may help" * bool(self.whole.ports)
            raise Unanswerable(f"The expansion proved nothing{advice}. IQCs cannot take its place. {error}") from None
        yield from self.searches(search)

    def look_at_tube(self, box: ExpandedBox) -> None:
        """Try the member of a box at which its tube seems worst."""

    @property
    def _expands(self) -> bool:
        """Whether an expansion is tried first. A `basis=` or a `solver=` asks for IQCs."""
        wanted = self.automatic and self.options.solver is None and not self.is_part
        return wanted and len(self.loop.plant.A) <= EXPANDED_STATES and self.whole.is_promising

    def attained(self, certificate: Certificate | None, tight: Tightness | None) -> Attained:
        value, witness = super().attained(certificate, tight)
        if value is None or self.found is None:
            return value, witness
        members = completed(self.loop, self.found.members)
        return value, WitnessWithInput(self.loop, self.loop.per_entry(members), amplitude=self.amplitude)


def ringing(loop: Loop) -> list[int]:
    """The ports that have only a bound on their norm. Their members can ring, or delay an echo, for any time."""
    facts = (block.facts for block in loop.blocks)
    return [k for k, own in enumerate(facts) if own.norm and own.delay is None and not own.memoryless]

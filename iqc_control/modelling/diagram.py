"""A block diagram whose signals are resolved, and the `Feedback` that it gives between any of them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from ..blocks.base import Block
from ..interconnection.signals import with_diagram
from ..interconnection.unfolding import channel_names, opened
from ..lft.diagrams import connected
from ..lft.elimination import SingularLoop, loop_inverse, product
from ..lft.expressions import Atom, Symbolic, merged
from ..lft.improper import derivatives, require_proper, rolled_off
from ..lft.matrices import LFT
from ..lft.systems import UncertainSystem, uncertain
from ..loop import Feedback
from ..numerics.state_names import extended, joined
from ..numerics.statespace import Array
from .wiring import PartSignals, Wiring


@dataclass(frozen=True, eq=False)
class Diagram:
    """The parts as the user wrote them. Each loop between other signals is built from these, through the same guards.

    Attributes
    ----------
    states : the names that the user gave the states, if any.
    minimal : whether hidden modes are taken out, as by `Feedback.minreal`.
    """

    parts: tuple[UncertainSystem | Block, ...]
    wiring: Wiring
    dt: float | None
    states: list[str] | int | None = None
    minimal: bool = False

    def between(self, inputs: list[str], outputs: list[str]) -> Feedback:
        return replace(self, wiring=self.wiring.between(inputs, outputs)).loop()

    def broken_at(self, at: list[str], cut: bool) -> Feedback:
        return replace(self, wiring=self.wiring.broken_at(at, cut)).loop()

    def minreal(self) -> "Diagram":
        return replace(self, minimal=True)

    def loop(self) -> Feedback:
        items, wiring, dt = list(self.parts), self.wiring, self.dt
        # A parameter that is a part and also appears in a system's entries is one parameter.
        inside = {name for item in items if isinstance(item, UncertainSystem) for name in item.atoms}
        items = [uncertain(p * np.eye(p.nv)) if isinstance(p, Symbolic) and p.name in inside else p for p in items]
        _require_well_posed(items, wiring)
        lft, atoms = _joined(items, wiring, dt)
        if derivatives(lft):  # one may pass through a linear time-invariant block, once that is inside a system
            items = [_inside(item, outline) for item, outline in zip(items, wiring.parts, strict=True)]
            lft, atoms = _joined(items, wiring, dt)
        require_proper(lft, "the diagram")
        G, blocks = opened(lft, atoms, dt)
        blocks += [item for item in items if isinstance(item, Block)]
        G.update_names(
            inputs=channel_names("w", G.ninputs - len(wiring.inputs), wiring.inputs) + wiring.inputs,
            outputs=channel_names("v", G.noutputs - len(wiring.outputs), wiring.outputs) + wiring.outputs,
        )
        G.update_names(
            states=extended(joined([item for item in items if isinstance(item, UncertainSystem)]), G.nstates)
        )
        if self.states is not None:
            G.update_names(states=self.states)
        loop = Feedback(G, blocks)
        return with_diagram(loop.minreal() if self.minimal else loop, self)


def _require_well_posed(items: list[UncertainSystem | Block], wiring: Wiring) -> None:
    """The feedthrough loops must have one solution with the blocks at their centres, and also with the blocks open."""
    for share in (1, 0):
        direct = [
            _feedthrough(item.diagram) if isinstance(item, UncertainSystem) else share * item.centre for item in items
        ]
        try:
            loop_inverse(product(block_diag(*direct), wiring.links))
        except SingularLoop as error:
            signals = [wiring.signals("outputs")[i] for i in error.signals]
            state = (
                "at the nominal (at 0, for a parameter whose range holds 0)"
                if share
                else "with the blocks' outputs at zero"
            )
            raise ValueError(f"the algebraic loop through {signals} is ill-posed {state}") from None


def _feedthrough(lft: LFT) -> Array:
    return lft.M[len(lft.channels) :, len(lft.channels) :]


def _inside(item: UncertainSystem | Block, outline: PartSignals) -> UncertainSystem | Block:
    """A linear time-invariant block as an uncertain system."""
    if isinstance(item, UncertainSystem) or not item.facts.lti:
        return item
    return uncertain(replace(item, name=outline.title) * np.eye(item.nv))


def _joined(items: list[UncertainSystem | Block], wiring: Wiring, dt: float | None) -> tuple[LFT, dict[str, Atom]]:
    """The map from the blocks' w and then d to the blocks' v and then e, and what is uncertain in it."""
    atoms = merged(item.atoms for item in items if isinstance(item, UncertainSystem))
    is_block = np.array([isinstance(item, Block) for item in items])
    v, w = is_block[wiring.owners("inputs")], is_block[wiring.owners("outputs")]
    u, y, nv, nw = np.argsort(v, kind="stable"), np.argsort(w, kind="stable"), v.sum(), w.sum()
    # All blocks together are a last part, which ignores v and puts out what further inputs give it.
    parts = [item.diagram for item in items if isinstance(item, UncertainSystem)]
    links = np.vstack([wiring.links[np.ix_(u, y)], np.zeros((nw, len(y)))])
    entries = np.roll(block_diag(wiring.entries[u], np.eye(nw)), nw, axis=1)
    exits = np.pad(wiring.exits[:, np.r_[y, len(y) + u]], ((0, 0), (0, nw)))
    exits = np.vstack([np.eye(nv, exits.shape[1], len(y) + len(u) - nv), exits])
    lft = connected([*parts, LFT(np.eye(nw, nv + nw, nv))], links, entries, exits, atoms)
    return rolled_off(lft, atoms, bool(dt)), atoms

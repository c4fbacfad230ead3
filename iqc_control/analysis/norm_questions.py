"""h2() and peak(): the choice of the route, the basis and the boxes, and the member that is set beside the bound."""

import math
from dataclasses import replace

import numpy as np

from ..interconnection.loop import Loop
from ..kernel.check import Certificate, certify
from ..kernel.extended import NoIQC
from ..kernel.theorems.boxes import ROUTES, BoxesClaim, constant_parameters, halves, routed, time_invariant
from ..kernel.theorems.feedthrough import MEMORYLESS, READABLE, felt, passes_through, struck, with_memory
from ..kernel.theorems.h2_peak import NormClaim
from ..multipliers.basis import Basis
from ..numerics.limits import within
from ..result import Result
from ..sdp.backends import SolverFailure
from ..search.bases import resonant, richer_bases
from ..search.proofs import directly
from ..search.reduction import by_reduction, truncated
from ..worstcase import Worst
from ..worstcase.gramians import worst_member
from ..worstcase.witness import Witness
from .answers import answer, has_stable_nominal, refusal, scaling_of
from .questions import Options

MOST_STATES = 1000
MOST_CHANNELS = 50  # entries of d, and of e
DIRECT_STATES = 20  # a larger plant is reduced to find the multipliers
COSTLY = 12  # above this many states in all, the basis stops growing as soon as it helps little
FILTER_STATES = 24  # of an automatic basis
CLOSE, FAR = 0.02, 0.04  # boxes are cut while the gap to a real member is above the first, and for longer the second
FEW_BOXES, MOST_BOXES = 8, 64


def norm(loop: Loop, question: str, options: Options) -> Result:
    """Bound the norm "h2" or "peak" from d to e."""
    within(f"states for {question}()", len(loop.plant.A), MOST_STATES)
    within(f"entries of d or e for {question}()", max(loop.nd, loop.ne), MOST_CHANNELS)
    options.check(loop.time)
    if not has_stable_nominal(loop):
        return refusal(question, loop)
    try:
        return _Search(loop, question, options).result()
    except NoIQC as error:
        return refusal(question, loop, str(error))


class _Search:
    def __init__(self, loop: Loop, question: str, options: Options):
        self.loop, self.question, self.options = loop, question, options
        self.worst, self.thorough = worst_member(loop, question, False), False
        self.failure: str | None = None
        self.truncations: dict[Loop, Loop] = {}
        self.large = options.engine == "frequency" or (options.engine == "auto" and len(loop.plant.A) > DIRECT_STATES)

    @property
    def floor(self) -> float:
        """No bound is below this."""
        return 0.0 if self.worst is None else self.worst.value

    def result(self) -> Result:
        loop, question, routes = self.loop, self.question, self._routes()
        if not routes:
            return self._passing()
        route, cuts, proofs = self._best(routes) if self.floor < math.inf else ("", [], [None])
        certificate = self._joined(route, cuts, proofs)
        if certificate is None:
            return refusal(question, loop, failure=self.failure)
        claim = certificate.claim
        assert isinstance(claim, BoxesClaim)
        details = [("multipliers", f"{claim.bases[0]}" + ", on the transposed loop" * (route == "transposed"))]
        if cuts:
            details.append(("boxes", f"the constant parameters' range is cut into {len(proofs)}"))
        witness = None if self.worst is None else Witness.of(loop, self.worst, loop.time)
        attained = None if self.worst is None else self.floor
        return answer(question, loop, certificate, attained, witness, self.options.tol, details)

    def _routes(self) -> dict[str, NormClaim]:
        """The claims that can answer the question, the most promising first."""
        loop, names = self.loop, ["direct"]
        found: dict[str, NormClaim] = {}
        if time_invariant(loop) and loop.delta and self.question == "h2":
            names.insert(int(loop.nd <= loop.ne), "transposed")
        elif time_invariant(loop) and self.question == "peak":
            names = ["transposed", "through h2"]
        for name in names:
            kind, question = ROUTES[self.question, name]
            box = routed(loop, name)
            claim = kind(box, question, loop.time, Basis(), scaling_of(box, True))
            if claim.applies and not (found and name == "through h2" and loop.ne > 1):
                found[name] = claim
        return found

    def _best(self, routes: dict[str, NormClaim]) -> tuple[str, list[tuple[int, int]], list[Certificate | None]]:
        """The route, its cuts and the proof on each box."""
        tol, given = self.options.tol, self.options.basis
        proofs: dict[str, Certificate | None] = dict.fromkeys(routes)
        can_cut = bool(constant_parameters(self.loop)) and self.worst is not None
        route, stalls, basis = next(iter(routes)), 0, Basis()
        for count, richer in enumerate(richer_bases(self.loop) if given is None else [given]):
            if count and not self._affordable(replace(routes[route], basis=richer)):
                break
            before, basis = _level(proofs[route]), richer
            for name in routes if count < 2 - self.large else [route]:
                proofs[name] = min(proofs[name], self._prove(replace(routes[name], basis=basis)), key=_level)
                route = min(route, name, key=lambda name: _level(proofs[name]))
                if self._met(_level(proofs[route]), tol, settle=count > 0):
                    return route, [], [proofs[route]]
            costly = before < math.inf and replace(routes[route], basis=basis).states > COSTLY
            stalls = 0 if _level(proofs[route]) * (1 + tol * (1 + 2 * costly)) < before else stalls + 1 + costly
            if (
                stalls >= (2 if before < math.inf else 4)
                or (can_cut and count >= 1 + self.large)
                or self.floor == math.inf
            ):
                break
        if self._met(_level(proofs[route]), tol, settle=True) or not can_cut or self.floor == math.inf:
            return route, [], [proofs[route]]
        resonates = given is None and not self._met(_level(proofs[route]), 0.5)
        if resonates and not self.large:  # the whole range says too little, so a small box chooses the route
            route = min(routes, key=lambda name: _level(self._prove(self._probe(routes[name]))))
        return route, *self._cut(replace(routes[route], basis=basis), proofs[route], resonates)

    def _probe(self, claim: NormClaim) -> NormClaim:
        for port in constant_parameters(claim.loop) * 2:
            half = halves(claim.loop, port)[0]
            claim = self._on(claim, half, True) if has_stable_nominal(half) else claim
        return claim

    def _on(self, claim: NormClaim, box: Loop, resonates: bool) -> NormClaim:
        """A claim moved to a smaller box."""
        claim = replace(claim, loop=box, scaling=scaling_of(box, True))
        richer = replace(claim, basis=resonant(box, claim.basis))
        return richer if resonates and self.options.basis is None and self._affordable(richer) else claim

    def _cut(
        self, whole: NormClaim, proof: Certificate | None, resonates: bool
    ) -> tuple[list[tuple[int, int]], list[Certificate | None]]:
        """Halve the box with the largest bound, along each parameter in turn, until that bound is close."""
        claims, proofs, cuts = [whole], [proof], []
        depths = [dict.fromkeys(constant_parameters(whole.loop), 0)]
        best, idle = (_level(proof), 0, list(proofs)), 0
        most = MOST_BOXES if not self.large else FEW_BOXES if len(self.loop.plant.A) <= 200 else 4
        while len(claims) < most and idle < (max(FEW_BOXES, best[1]) if self._all_cut else 3):
            k = max(range(len(claims)), key=lambda k: _level(proofs[k]))
            if self._met(_level(proofs[k]), max(self.options.tol, CLOSE if len(claims) < FEW_BOXES else FAR)):
                break
            port = min(depths[k], key=depths[k].__getitem__)
            boxes = halves(claims[k].loop, port)
            if not all(map(has_stable_nominal, boxes)):
                break
            pair = [self._on(claims[k], box, resonates or len(claims) >= FEW_BOXES) for box in boxes]
            depths[k] = {**depths[k], port: depths[k][port] + 1}
            claims[k], proofs[k] = pair[0], self._prove(pair[0])
            claims, proofs, depths = [*claims, pair[1]], [*proofs, self._prove(pair[1])], [*depths, depths[k]]
            cuts.append((k, port))
            level, idle = max(map(_level, proofs)), idle + 1
            if level < best[0] * (1 - 2 * self.options.tol):
                best, idle = (level, len(cuts), list(proofs)), 0
        return cuts[: best[1]], best[2]

    def _affordable(self, claim: NormClaim) -> bool:
        return claim.states - len(self.loop.plant.A) <= FILTER_STATES

    @property
    def _all_cut(self) -> bool:
        """Whether small boxes leave no uncertainty at all."""
        return len(constant_parameters(self.loop)) == len(self.loop.ports)

    def _met(self, level: float, gap: float, settle: bool = False) -> bool:
        """Whether a bound is close to a real member. With `settle`, search harder for one before saying no."""
        if settle and not self.thorough and self.worst is not None and level > self.floor * (1 + gap):
            other = worst_member(self.loop, self.question, True, level / (1 + gap))
            assert other is not None
            self.worst, self.thorough = max(self.worst, other, key=lambda worst: worst.value), True
        vanishes = self.thorough and self.floor == 0  # no relative gap to close
        return level < math.inf and (level <= self.floor * (1 + gap) or vanishes)

    @np.errstate(all="ignore")
    def _prove(self, claim: NormClaim) -> Certificate | None:
        tol, solver = self.options.tol, self.options.solver
        try:
            if not self.large:
                return directly(claim, tol, solver)
            if claim.loop not in self.truncations:
                self.truncations[claim.loop] = truncated(claim)
            return by_reduction(claim, self.truncations[claim.loop], tol, solver)
        except SolverFailure as failure:
            self.failure = str(failure)
            return None

    def _joined(self, route: str, cuts: list[tuple[int, int]], found: list[Certificate | None]) -> Certificate | None:
        proofs = [proof for proof in found if proof is not None]
        if len(proofs) < len(found):
            return None
        claims = [proof.claim for proof in proofs if isinstance(proof.claim, NormClaim)]
        bases, scalings = tuple(claim.basis for claim in claims), tuple(claim.scaling for claim in claims)
        level = max(map(_level, proofs))
        claim = BoxesClaim(self.loop, self.question, self.loop.time, level, route, tuple(cuts), bases, scalings)
        storages = [P for proof in proofs for P in (proof.P, *proof.auxiliary)]
        return certify(claim, np.concatenate([proof.values for proof in proofs]), storages)

    def _passing(self) -> Result:
        """The answer in continuous time when a feedthrough stands in the way."""
        loop, worst = self.loop, self.worst
        name = {"h2": "H2 norm", "peak": "peak gain"}[self.question]
        entries = struck(loop) & felt(loop)
        labels = [loop.label(k) for k, port in enumerate(loop.ports) if entries[port.w].any()]
        advice = "Put a strictly proper weight on d or e."
        if worst is not None and _feeds_through(loop, worst):
            path = f" through {', '.join(labels)}" if labels else ""
            reason = f"A direct feedthrough from d to e{path} makes the {name} infinite in continuous time. {advice}"
            return answer(self.question, loop, None, math.inf, Witness.of(loop, worst, loop.time), reason=reason)
        if passes_through(loop):
            reason = f"G has a direct feedthrough from d to e{' through ' * bool(labels)}{', '.join(labels)}"
        else:
            impulses = self.question == "h2"
            ports = with_memory(loop, *((struck(loop), MEMORYLESS) if impulses else (felt(loop), READABLE)))
            block = loop.label(ports[0])
            reason = f"{block} has memory and a direct feedthrough {'from d' if impulses else 'to e'}"
        return refusal(self.question, loop, f"{reason}, which can make the {name} infinite. {advice}")


def _feeds_through(loop: Loop, worst: Worst) -> bool:
    try:
        closed = loop.closed(worst.members)
    except np.linalg.LinAlgError:
        return False
    return closed is not None and bool(closed.D.any())


def _level(proof: Certificate | None) -> float:
    return math.inf if proof is None or proof.claim.bound is None else proof.claim.bound

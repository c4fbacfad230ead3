"""From a question to its `Result`. This is the one place that builds one, and that withholds a refuted proof."""

import contextlib
import math
from collections.abc import Callable, Iterator

from ..kernel.check import Certificate
from ..numerics.budget import Budget, allowing
from ..numerics.wording import rounded
from ..result import Interrupted, Result
from .driver import WORK, Search
from .question import Question

REFUTED = "A real member does worse than the IQCs allow, so a block states a false one. Test it with check_block()."
ON_COST = "The search stopped on its cost, and a larger effort= may"
ROUNDING = 1e-9
"""By how much an attained value, which is computed in floating point, must beat a bound to refute it."""


def answer(question: Question) -> Result:
    """Search for a proof and a worst case. An interrupt raises `Interrupted`, with the best checked result."""
    search = Search(question)
    progress = _progress_bar(search) if question.options.progress else contextlib.nullcontext()
    try:
        with allowing(math.inf, question.options.effort), progress as watcher:
            return concluded(search.run(watcher))
    except KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):  # a second one gives up on what is still unchecked
            search.salvage()
        raise Interrupted(concluded(search, interrupted=True)) from None


def concluded(search: Search, interrupted: bool = False) -> Result:
    """The result of a search that has ended."""
    question, certificate = search.question, search.certificate
    with allowing(0.0 if interrupted else WORK):
        attained, witness = question.attained(certificate, search.tightness)
    gap = math.inf if attained is None or certificate is None else question.quantity.strength(attained) - search.proven
    if search.obstacle == REFUTED or (certificate is not None and (question.refuted or gap < -ROUNDING)):
        certificate, reason = None, REFUTED
    elif interrupted:
        reason = "The search was interrupted" + ("." if certificate else " before anything was proven.")
    elif certificate is None:
        reason = question.unproven(search, _why_nothing(search), witness)
    else:
        reason = question.proven(certificate, attained) or _why_no_more(search, certificate, attained, gap)
    details, attained = question.details(certificate), None if attained is None else float(attained)
    return Result(question.quantity.name, question.subject, certificate, attained, witness, reason, details)


def _why_nothing(search: Search) -> str:
    if search.obstacle:
        return search.obstacle
    where = search.question.where(search.tightness)
    if search.failure:
        return f"The solver failed: {search.failure}. Try a larger tol=, a smaller basis= or another solver=."
    if search.on_cost:
        return f"Nothing was proven{where}. {ON_COST} prove it."
    return f"The multipliers that were tried cannot prove it{where}."


def _why_no_more(search: Search, certificate: Certificate, attained: float | None, gap: float) -> str:
    question = search.question
    if not question.quantity.is_number:
        return "Every member is stable" + (" at this rate." if certificate.claim.time.weighted else ".")
    if not gap > math.log1p(question.options.tol):  # also where both are infinite
        return "A real member attains the bound to within tol."
    if attained is None:
        between = question.unlimited
    else:
        of = question.quantity.gaps_of
        size = f", which differ by {rounded(100 * math.expm1(gap), True, 2)}%{of}" if gap < math.log(2) else ""
        between = f"The true value lies between the bound and what is attained{size}."
    if search.proven >= min(question.span.strongest, question.limit) - search.tol:
        return f"The bound is as far as the search goes. {between}"
    if search.proposed > search.proven + search.tol:
        return f"Rounding errors defeat the check of a better bound. {between}"
    if search.on_cost:
        return f"{ON_COST} narrow the gap. {between}"
    return f"The multipliers that were tried prove no more{question.where(search.tightness)}. {between}"


@contextlib.contextmanager
def _progress_bar(search: Search) -> Iterator[Callable[[Budget], None]]:
    """A bar that fills as the budget is spent. Most searches end long before it is full."""
    from tqdm.auto import tqdm

    layout = "{desc}: {percentage:3.0f}% of the budget |{bar}| {elapsed}{postfix}"
    with tqdm(desc=search.question.quantity.name, total=1.0, bar_format=layout, miniters=0) as bar:

        def show(budget: Budget) -> None:
            bar.set_postfix_str(str(search), refresh=False)
            bar.update(max(min(budget.spent / budget.allowance, 1.0) - bar.n, 0.0))

        try:
            yield show
        finally:
            bar.set_postfix_str(str(search), refresh=False)

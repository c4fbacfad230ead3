"""analyze(): is every member well-posed and stable, perhaps at a given rate?"""

from ..quantities import STABILITY
from ..search.strategy import Span, Tightness
from .iqc_test import IQCTest, Stated


class Stability(IQCTest):
    quantity = STABILITY

    def at(self, claim: Stated, value: float) -> Stated:
        return claim

    def span_up_to(self, top: float) -> Span:
        return Span(0.0, 0.0, 0.0)

    def look_near(self, tight: Tightness) -> None:
        self._sought_unstable = self.refuted
        self.seek_unstable(tight)
        self._sought_unstable = self.refuted  # other cells may lead elsewhere

    def look_harder(self, proven: float | None, tight: Tightness | None) -> None:
        self.seek_unstable(tight)

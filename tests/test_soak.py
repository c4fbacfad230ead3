"""A quick slice of the soak test in benchmarks/."""

import pytest
import soak


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_random_loops(first):
    outcomes = [soak.run(seed) for seed in range(first, first + 20)]
    assert soak.passed(outcomes), [o for o in outcomes if o.verdict != "proven"]

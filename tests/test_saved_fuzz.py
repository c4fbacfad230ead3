"""A changed file of either format gives `ValueError` or an honest result, and never takes much memory."""

import json
import os
import random
import tracemalloc
from dataclasses import fields

import control as ct
import numpy as np
import pytest
from test_saved_format_1 import KEPT

import iqc_control as iqc
from iqc_control.kernel.lemmas.base import LEMMAS

ROUNDS = int(os.environ.get("IQC_FUZZ", 12))
ODD = [None, True, False, -1, 0, 2, 3000, 10**6, 10**30, -1e300, 1e300, 1e-300, 0.5, "", "hard", [], [[]], {}]
NAMES = [
    "continuous parameter: gain",
    "continuous parameter slow: margin",
    "continuous delay slow: gain",
    "continuous delay arbitrary: at a rate",
    "continuous constraint hard: margin",
    "continuous Saturation: region",
    "continuous jump slopes",
    "discrete slopes odd taps",
    "discrete slopes best rate",
    "discrete delay: h2",
    "discrete delay slow: gain",
    "discrete periodic: gain",
    "discrete polytope constant: gain",
    "discrete sector: gain",
    "boxes",
    "saga with classes",
    "iag",
    "sgd noisy",
]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


def mutate(document, rng):
    spots = list(places(document))
    (node, key), draw = rng.choice(spots), rng.random()
    if draw < 0.1:
        del node[key]
    elif draw < 0.4:  # what another object has in a like place, such as its tag
        other, other_key = rng.choice([spot for spot in spots if spot[1] == key or draw < 0.2])
        node[key] = json.loads(json.dumps(other[other_key]))
    elif draw < 0.7:
        node, key = rng.choice([(node, key) for node, key in spots if isinstance(node[key], int | float)])
        node[key] = not node[key] if isinstance(node[key], bool) else node[key] * rng.choice([-1, 0.5, 0.9, 1.1, 2, 50])
    else:
        node[key] = rng.choice([*ODD, {"float": "nan"}, {"float": "inf"}])


def is_true(result):
    """Whether the claim holds for the constant gains at the ends of a scalar block's range, if it has one."""
    loop, bound = result.loop, result.bound
    if not (isinstance(loop, iqc.Feedback) and len(loop.delta) == 1 and loop.nv == 1 and hasattr(loop.delta[0], "lo")):
        return True
    (block,), G = loop.delta, loop.G
    centre, factor = block.centre.item(), bound if result.question == "margin" else 1
    for end in (block.lo, min(block.hi, 1e6)):
        gain = loop.sign * (centre + factor * (end - centre))
        K = np.zeros(G.D.T.shape)
        K[0, 0] = gain / (1 - gain * G.D[0, 0])
        closed = ct.ss(G.A + G.B @ K @ G.C, G.B + G.B @ K @ G.D, G.C + G.D @ K @ G.C, G.D + G.D @ K @ G.D, G.dt)
        poles = np.linalg.eigvals(closed.A)
        if (abs(poles).max() >= (bound if result.question == "rate" else 1)) if G.dt else poles.real.max() >= 0:
            return False
        if result.question == "gain" and ct.linfnorm(closed[1:, 1:])[0] > bound:
            return False
    return True


def opened(path):
    """The result, or `None` after a refusal that names the file."""
    tracemalloc.start()
    try:
        return iqc.load(path)
    except ValueError as error:
        assert path.name in str(error) and not isinstance(error.__cause__, MemoryError)
        return None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 50e6


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_changed_files(name, version, tmp_path):
    path, rng = tmp_path / "proof.json", random.Random(f"{name} {version}")
    path.write_text(KEPT[name]["file"])
    if version == 2:
        iqc.load(path).save(path)
    text, proven = path.read_text(), 0
    for _ in range(ROUNDS):
        document = json.loads(text)
        mutate(document, rng)
        path.write_text(json.dumps(document))
        result = opened(path)
        if result:
            proven += 1
            assert result.verify(exact=True) and is_true(result)
        assert repr(result)
    assert proven < ROUNDS


@pytest.mark.parametrize("version", [1, 2])
def test_a_small_file_cannot_ask_for_large_filters(version, tmp_path):
    (path := tmp_path / "proof.json").write_text(KEPT["discrete periodic: gain"]["file"])
    if version == 2:
        iqc.load(path).save(path)
    path.write_text(path.read_text().replace('"period": 2.0', '"period": 499.0'))
    assert opened(path).rejected


def test_no_choice_of_lemma_proves_a_false_claim(tmp_path):
    """The loop is stable for a constant parameter, and resonates with one that switches twice in each swing."""
    G = ct.ss([[0, 1], [-1, -0.1]], [[0], [1]], [[1, 0]], 0)
    path = tmp_path / "proof.json"
    iqc.Feedback(G, iqc.Parameter(-0.5, 0.5)).analyze().save(path)
    text = path.read_text()
    assert iqc.load(path) and iqc.Feedback(G, iqc.Parameter(-0.5, 0.5, rate=np.inf)).analyze().witness is not None
    for tag in LEMMAS:
        for varying in ({"rate": {"float": "inf"}}, {"tag": "set.periodic/1", "period": 3.14}):
            document = json.loads(text)
            document["problem"]["delta"] = [{"tag": "set.parameter/1", "lo": -0.5, "hi": 0.5, **varying}]
            known = {"scale": 0.5, **document["proof"]["lemmas"][0][0]}
            given = {field.name: known.get(field.name, 1) for field in fields(LEMMAS[tag])}
            document["proof"]["lemmas"] = [[{"tag": tag, **given}]]
            path.write_text(json.dumps(document))
            assert not opened(path)


def test_the_oracle_sees_a_false_claim():
    loop = iqc.Feedback(ct.ss(-1, [[1, 1]], [[1], [1]], 0), iqc.Parameter(-0.5, 0.5))
    result = loop.gain()
    assert is_true(result)
    assert not is_true(iqc.Result("gain", iqc.Feedback(loop.G, iqc.Parameter(-0.5, 0.6)), result.certificate))

"""A changed file of either format gives `ValueError` or an honest result, and never takes much memory."""

import json
import os
import random
import tracemalloc
from dataclasses import fields
from functools import cache, reduce
from operator import getitem

import control as ct
import numpy as np
import pytest
from saved_examples import NAMES, NEWER
from test_saved_format_1 import KEPT

import iqc_control as iqc
from iqc_control.conditions import conditions
from iqc_control.io.codec import Codec
from iqc_control.io.tags import tagged_classes
from iqc_control.kernel.enclosure import Group
from iqc_control.kernel.lemmas.base import LEMMAS
from iqc_control.quantities import QUANTITIES

ROUNDS = int(os.environ.get("IQC_FUZZ", 12))
ODD = [None, True, False, -1, 0, 2, 3000, 10**6, 10**30, -1e300, 1e300, 1e-300, 0.5, "", "hard", [], [[]], {}]
ODD += [{"float": text} for text in ("nan", "inf", "-inf")]
TAGS = tagged_classes()


def places(node, path=()):
    """Each entry with its path. Of a list only the first and the last count."""
    keys = node if isinstance(node, dict) else {0, len(node) - 1} if node and isinstance(node, list) else ()
    for key in keys:
        yield (*path, key), node[key]
        yield from places(node[key], (*path, key))


def near(value):
    """Other values of about the right kind."""
    match value:
        case bool():
            return [not value]
        case int():
            return [value + 1, value - 1, 2 * value + 1, value + 0.5, 400, 10**12]
        case float():
            return [-value, value / 2, 0.9 * value, 1.1 * value, 2 * value, 50 * value, 1e6]
        case str():
            return (
                list(QUANTITIES) if value in QUANTITIES else ["soft", "value", "int64", "bool", "complex128", "object"]
            )
        case list():
            return [value[:-1], value + value[-1:], value[::-1], value * 300]
        case {"array": _, "shape": shape, "values": entries}:
            scaled = [[x * k if isinstance(x, int | float) else x for x in entries] for k in (0, -1, 2, 1e200, 1e-200)]
            shapes = [(shape[::-1], entries), ([len(entries)], entries), ([0, 9000], []), ([9000, 0], [])]
            return [value | {"shape": own, "values": x} for own, x in shapes + [(shape, x) for x in scaled]]
        case {"tag": tag}:  # any other theorem, lemma or set, with those of the fields that it has
            kin = {name: cls for name, cls in TAGS.items() if cls.__mro__[-3:] == TAGS[tag].__mro__[-3:]}
            return [{f.name: value[f.name] for f in fields(kin[t]) if f.name in value} | {"tag": t} for t in kin]
    return []


def changed(text, seed):
    """Documents with one change each. The environment variable IQC_FUZZ says how many."""
    rng, spots = random.Random(seed), list(places(json.loads(text)))
    spots += [spot for spot in spots if "theorem" in spot[0] or "claim" in spot[0]] * 2
    for (*path, key), value in rng.choices(spots, k=ROUNDS):
        node = reduce(getitem, path, document := json.loads(text))
        if (draw := rng.random()) < 0.1:
            del node[key]
        else:
            like = [other for place, other in spots if place[-1] == key]
            node[key] = rng.choice(like if draw < 0.2 else ODD if draw < 0.4 else near(value) or ODD)
        yield document


@cache
def example(name):
    return NEWER[name]()


def saved(name, version, path):
    """The text of an example."""
    if name in NEWER:
        example(name).save(path)
    else:
        path.write_text(KEPT[name]["file"])
        if version == 2:
            iqc.load(path).save(path)
    return path.read_text()


def test_the_examples_hold_every_tag(tmp_path):
    texts = "".join(saved(name, 2, tmp_path / "proof.json") for name in [*NAMES, *NEWER])
    assert not [tag for tag in TAGS if f'"{tag}"' not in texts], "add an example to saved_examples.py"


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
    path, proven = tmp_path / "proof.json", 0
    for document in changed(saved(name, version, path), f"{name} {version}"):
        path.write_text(json.dumps(document))
        result = opened(path)
        if result:
            proven += 1
            assert result.verify(exact=True) and is_true(result)
        assert repr(result)
    assert proven < ROUNDS


@pytest.mark.parametrize("name", NEWER)
def test_changed_proofs_of_newer_theorems_never_beat_a_real_member(name, tmp_path):
    path, first = tmp_path / "proof.json", example(name)
    text, strength, proven = saved(name, 2, path), QUANTITIES[first.question].strength, 0
    for document in changed(text, name):
        path.write_text(json.dumps(document))
        result = opened(path)
        assert repr(result)
        proven += bool(result)
        same = result and document["problem"] == json.loads(text)["problem"] and asked(result) == asked(first)
        if same and first.attained is not None:
            assert strength(result.bound) <= strength(first.attained)
    assert first.certified and proven < ROUNDS


def asked(result):
    """The question, and the conditions that its result prints."""
    claim = result.certificate.claim
    return result.question, conditions(claim), np.array(getattr(claim, "nu", ())).tolist()


DAMAGE = {
    "coordinates that overflow": ("cover", ("proof", "theorem", "exponents", "values", 0), 400),
    "modes that underflow": ("band", ("proof", "theorem", "modes", "values", 0, "complex", 0), 1e-300),
    "complex units": ("copies", ("proof", "theorem", "scaling", "channels", "array"), "complex128"),
    "a ragged hold": ("phase margin", ("problem", "delta", 1, "error", "exponent", 0, 0), []),
    "a hold of another parameter": ("phase margin", ("problem", "delta", 1, "error", "parameters", 0, 0), "b"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_that_once_went_unnoticed_or_took_long(name, tmp_path, monkeypatch):
    (proof, (*place, key), value), path = DAMAGE[name], tmp_path / "proof.json"
    reduce(getitem, place, document := json.loads(saved(proof, 2, path)))[key] = value
    path.write_text(json.dumps(document))
    monkeypatch.setattr(Group, "failures", lambda group: pytest.fail("the cells are checked"))
    assert not opened(path)


def test_narrow_arrays_are_read_as_wide_ones(tmp_path):
    document = json.loads(saved("copies", 2, path := tmp_path / "proof.json"))
    scaling = document["proof"]["theorem"]["scaling"]
    scaling["channels"]["array"], scaling["exponents"]["array"] = "float32", "int8"
    path.write_text(json.dumps(document))
    scaling = iqc.load(path).certificate.claim.scaling
    assert (scaling.channels.dtype, scaling.exponents.dtype) == (np.float64, np.int64)


def many_cuts(axis, at, columns=3):
    """Each cuts the newest cell."""
    k = np.arange(15_000.0)
    return np.column_stack([0 * k, k, axis + 0 * k, at(k)])[:, -columns:]


def wide(block):
    """A small file's loop with a large block."""
    return iqc.Feedback(ct.ss(-1, np.ones((1, block.nw + 1)), np.ones((block.nv + 1, 1)), 0), block)


HOSTILE = {
    "cells of a large block": ("cover", wide(iqc.Parameter(0, 1, size=100)), {"cuts": many_cuts(-1, lambda k: k + 1)}),
    "cells of a large channel": (
        "band",
        iqc.Feedback(ct.ss(-1, np.ones((1, 201)), np.ones((201, 1)), 0), iqc.Parameter(0, 1)),
        {"cuts": many_cuts(-1, lambda k: 5 + (k + 1) / 1e4)},
    ),
    "cuts of many vertices": (
        "cover",
        wide(iqc.Polytope(np.arange(512.0).reshape(-1, 1, 1), rate=0)),
        {"cuts": np.column_stack([np.arange(15_000) // 2, np.zeros(15_000), np.ones(15_000)])},
    ),
    "a curve of a large block": (
        "curve",
        wide(iqc.Parameter(0, 1, size=100)),
        {"nu": np.arange(15_000.0), "levels": np.ones(15_000)},
    ),
    "long ladders": ("dead time", wide(iqc.Delay(1, min=0.5, size=15)), {"orders": (200,)}),
    "a long register": (
        "dead steps",
        iqc.Feedback(ct.ss(0.5, 1, 1, 0, 0.1), iqc.Delay(3000, min=3000)),
        {},
    ),
    "a long reference": ("step", None, {"reference": {"tag": "exponentials/1", "terms": -np.ones((5000, 4))}}),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_small_file_cannot_ask_for_large_cells_or_plants(name, tmp_path):
    def encoded(value):
        return {k: encoded(v) for k, v in value.items()} if isinstance(value, dict) else Codec().encode(value)

    (proof, loop, changes), path = HOSTILE[name], tmp_path / "proof.json"
    document = json.loads(saved(proof, 2, path))
    document["proof"]["theorem"] |= encoded(changes)
    path.write_text(json.dumps(document | {"notes": {}} | ({} if loop is None else {"problem": encoded(loop)})))
    assert not opened(path)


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

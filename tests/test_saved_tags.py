"""The tags and their fields are the file format. Names of classes and the blocks' heuristics are not."""

import json
import os
import re
from dataclasses import MISSING, dataclass, fields
from functools import partial
from pathlib import Path

import pytest
from test_saved_format_1 import KEPT

import iqc_control as iqc
from iqc_control.io import format_1, tags
from iqc_control.kernel.lemmas.base import LEMMAS

PINS = Path(__file__).parent / "saved" / "tags.txt"


def signature(cls):
    return [f.name if f.default is MISSING else f"{f.name}={f.default!r}".replace(" ", "") for f in fields(cls)]


def test_no_tag_or_field_of_a_saved_file_is_lost():
    """A field may be added with a default. None may be renamed or removed, or change a default that it has."""
    pinned = {tag: names for tag, *names in map(str.split, PINS.read_text().splitlines())}
    now = {tag: signature(cls) for tag, cls in tags.tagged_classes().items()}
    assert set(pinned) <= set(now)
    for tag, names in pinned.items():
        assert set(names) <= {*now[tag], *(name.partition("=")[0] for name in now[tag])}, tag
        assert all("=" in name for name in set(now[tag]) - set(names)), tag
    if os.environ.get("IQC_KEEP"):
        PINS.write_text("".join(f"{' '.join([tag, *now[tag]])}\n" for tag in sorted(now)))
    else:
        assert set(now) == set(pinned), "pin the new tags: IQC_KEEP=tags pytest tests/test_saved_tags.py"


def test_tags_have_versions_and_cover_what_is_public():
    known = tags.tagged_classes()
    assert all(re.fullmatch(r"[\w.-]+/\d+", tag) and "tag" not in signature(cls) for tag, cls in known.items())
    public = [getattr(iqc, name) for name in iqc.__all__]
    blocks = [cls for cls in public if isinstance(cls, type) and issubclass(cls, iqc.Block) and cls is not iqc.Block]
    assert all(map(tags.tag_of, blocks))
    assert set(format_1.TAGS.values()) <= set(known)
    assert all(known[tag] is cls for tag, cls in LEMMAS.items() if cls.__module__.startswith("iqc_control"))


def test_a_tag_is_all_that_a_new_class_needs(tmp_path, monkeypatch):
    @dataclass(frozen=True, repr=False)
    class Unit(iqc.Sector):
        tag = "set.unit/1"

    Unit.__module__, path = "iqc_control.blocks.nonlinear", tmp_path / "proof.json"
    monkeypatch.setattr("iqc_control.blocks.nonlinear.Unit", Unit, raising=False)
    tags.tagged_classes.cache_clear()
    try:
        iqc.Feedback(0.5, Unit(0, 1)).analyze().save(path)
        assert json.loads(path.read_text())["problem"]["delta"][0]["tag"] == "set.unit/1"
        assert iqc.load(path).loop.delta == (Unit(0, 1),) and iqc.load(path).certified
    finally:
        tags.tagged_classes.cache_clear()


@pytest.mark.parametrize("version", [1, 2])
def test_loading_needs_neither_names_nor_heuristics(version, tmp_path, monkeypatch, request):
    def heuristic(*args, **keywords):
        raise AssertionError("a heuristic was called")

    own = re.compile("own|borrowed|inherited")  # a user's block states its IQCs anew, in any way that it likes
    chosen = {name: kept for name, kept in list(KEPT.items())[version::5] if not own.search(name)}
    for k, kept in enumerate(chosen.values()):
        (path := tmp_path / f"{k}.json").write_text(kept["file"])
        if version == 2:
            iqc.load(path).save(path)
    for k, cls in enumerate(tags.tagged_classes().values()):
        request.addfinalizer(partial(setattr, cls, "__name__", cls.__name__))
        cls.__name__ = f"Renamed{k}"
        monkeypatch.setattr(cls, "__module__", "iqc_control.elsewhere")
        if issubclass(cls, iqc.Block):
            for name in ("lemmas", "proposed"):
                monkeypatch.setattr(cls, name, heuristic)
            monkeypatch.setattr(cls, "radius", property(heuristic))
    monkeypatch.setattr(iqc.Block, "proposed", heuristic)
    for method in ("at", "realization", "kernels"):
        monkeypatch.setattr(iqc.Basis, method, heuristic)
    for k, kept in enumerate(chosen.values()):
        result = iqc.load(tmp_path / f"{k}.json")
        assert (result.certified, result.bound) == (kept["certified"], kept["bound"])
        assert result.verify() == kept["certified"] and "not read" not in repr(result)

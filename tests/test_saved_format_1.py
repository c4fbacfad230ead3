"""Proofs that release 0.1.0 saved open whole, with the same meaning. They cover each branch of its IQCs and claims."""

import json
import lzma
import pickle
import re
from pathlib import Path

import pytest
import saved_blocks  # some of the proofs name its classes

import iqc_control as iqc

KEPT = {
    name: kept
    for path in sorted((Path(__file__).parent / "saved").glob("format-1*.json.xz"))
    for name, kept in json.loads(lzma.decompress(path.read_bytes())).items()
}
CONDITIONS = ("feedback", "rho", "decay", "grown", "shape", "energy", "c", "floor", "reason")


def numbers(text):
    return re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", text)


@pytest.mark.parametrize("name", KEPT)
def test_a_proof_of_format_1_opens_whole(name, tmp_path):
    kept, path = KEPT[name], tmp_path / "proof.json"
    path.write_text(kept["file"])
    result = iqc.load(path)
    for fact in ("question", "certified", "bound", "attained"):
        assert getattr(result, fact) == kept[fact]
    assert result.verify(exact=True) == kept["certified"]
    assert (result.witness is None) == (kept["witness"] == "None")
    assert numbers(str(result.witness)) == numbers(kept["witness"])
    shown = repr(result)
    assert kept["rows"][0][1] in shown.encode("cp1252").decode("cp1252")
    assert all(text.replace("Δ", "Delta") in shown for label, text in kept["rows"] if label in CONDITIONS)
    result.save(path)
    again = iqc.load(path)
    assert json.loads(path.read_text())["version"] == 2 and repr(again) == shown and again.bound == kept["bound"]


def test_an_inherited_fact_is_listed_and_leaves_the_users_class_alone(tmp_path):
    (path := tmp_path / "proof.json").write_text(KEPT["discrete own additions: jump"]["file"])
    result, written = iqc.load(path), saved_blocks.Narrowed(0, 1, varying=False)
    (block,) = pickle.loads(pickle.dumps(result.certificate.claim.modes.delta))
    assert "the facts that Narrowed declares hold for all its members" in result.certificate.assumptions
    assert isinstance(block, saved_blocks.Narrowed) and block == written == block and repr(block) == repr(written)
    assert block.facts.memoryless and block.facts.sector is None and not written.facts.memoryless


@pytest.mark.parametrize("name", [name for name in KEPT if "equally named" in name])
def test_only_parameters_are_tied_by_their_names(name, tmp_path):
    (path := tmp_path / "proof.json").write_text(KEPT[name]["file"])
    loop, tied = iqc.load(path).loop, name.endswith("named parameters")
    assert [block.name for block in loop.delta] == (["same"] * 2 if tied else ["same #1", "same #2"])
    assert len(loop.ports) == 2 - tied


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"question": "gain", "loop"', '"question": "margin", "loop"', "another question"),
        ('"class": "Parameter"', '"class": "Popen"', "needs the class 'Popen'"),
        ('"claim": {"class": "LoopClaim", "fields": {"loop": {"ref": "loop"}', None, "another loop"),
        ('"version": 1, "loop"', '"version": 1, "pool"', "lacks its loop"),
    ],
)
def test_files_of_format_1_that_are_refused(old, new, message, tmp_path):
    text = KEPT["continuous parameter: gain"]["file"]
    new = new or old.replace('{"ref": "loop"}', json.dumps(json.loads(text)["loop"]))
    (path := tmp_path / "proof.json").write_text(text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        iqc.load(path)

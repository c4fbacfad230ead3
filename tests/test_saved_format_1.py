"""Proofs that release 0.1.0 saved open whole, with the same meaning. They cover each branch of its IQCs and claims."""

import json
import lzma
import re
from pathlib import Path

import pytest
import saved_blocks  # noqa: F401  (some of the proofs name its classes)

import iqc_control as iqc

KEPT = json.loads(lzma.decompress((Path(__file__).parent / "saved" / "format-1.json.xz").read_bytes()))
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
    assert kept["rows"][0][1] in shown
    assert all(
        text.replace("Δ", "Delta") in shown.replace("Δ", "Delta") for label, text in kept["rows"] if label in CONDITIONS
    )

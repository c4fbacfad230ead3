"""Saved proofs: they come back bit for bit, and no edit makes a false one pass."""

import json
import math
import os
import subprocess
import sys
import warnings
from dataclasses import dataclass, fields, is_dataclass, replace
from fractions import Fraction
from functools import cache
from pathlib import Path

import control as ct
import numpy as np
import pytest

import iqc_control as iqc
from iqc_control import algorithms
from iqc_control.algorithms.rates import Example
from iqc_control.kernel.check import Claim, Inequality, certify
from iqc_control.kernel.timebase import Time

KEPT = Path(__file__).parent / "saved"
LAG = ct.ss(-1, [[1, 1]], [[1], [1]], 0, inputs=["w", "push"], outputs=["v", "x"])
SAMPLED = ct.ss(0.5, [[1, 1]], [[1], [1]], 0, True)

IMAGINARY = {"array": "complex128", "values": [{"complex": [0, 1]}]}


def modelled():
    mass = iqc.Parameter(1, 2, name="mass")
    plant = iqc.tf([1], [mass, 1, 0], inputs="f", outputs="y")
    delay = iqc.Delay(0.2, name="τ", inputs="e", outputs="f")
    return iqc.interconnect([plant, delay, ct.summing_junction(["r", "-y"], "e")], inputs="r", outputs="y")


QUESTIONS = {
    "gain": lambda: iqc.Feedback(LAG, iqc.Parameter(-0.5, 0.5)).gain(),
    "modelled": lambda: modelled().gain(),
    "margin": lambda: iqc.Feedback(LAG, iqc.Dynamics(0.5)).margin(),
    "rate": lambda: iqc.Feedback(SAMPLED, iqc.SlopeRestricted(0, 0.8, odd=True), -1).rate(),
    "decay": lambda: iqc.Feedback(LAG, iqc.Parameter(0, 4, rate=math.inf), -1).analyze(decay=0.5),
    "hard": lambda: iqc.Feedback(SAMPLED, iqc.Saturation(1), -1).analyze("hard"),
    "polytope": lambda: iqc.Feedback(SAMPLED, iqc.Polytope([-0.2, 0.1, 0.3])).gain(),
    "multiplier": lambda: iqc.Feedback(
        LAG, iqc.Multiplier(ct.tf([[[1], [0]], [[0], [-1]]], [[[-1, 0, 4], [1]], [[1], [1]]]), 1)
    ).gain(),
    "h2": lambda: iqc.Feedback(LAG, iqc.Parameter(-0.5, 0.5)).h2(),
    "peak": lambda: iqc.Feedback(SAMPLED, iqc.Sector(0, 0.2)).peak(),
    "region": lambda: iqc.Feedback(ct.ss(1, 1, 3, 0), iqc.Saturation(1), -1).region(),
    "unstable": lambda: iqc.Feedback(LAG, iqc.Parameter(0, 2)).analyze(),
    "nesterov": lambda: algorithms.nesterov(1, 10).rate(),
    "saga": lambda: algorithms.saga(10**6, 1, 10, 1 / 30).rate(),
    "iag": lambda: algorithms.iag(3, 1, 2, 0.02).analyze(),
    "sgd": lambda: algorithms.sgd(1, 10, 0.01).floor(),
    "sgd stability": lambda: algorithms.sgd(1, 10, 0.01).analyze(),
    "jump": lambda: iqc.JumpSystem([SAMPLED * 0.1, SAMPLED], iqc.Sector(0, 0.3), [0.3, 0.7]).rate(),
}


@cache
def answer(name):
    return QUESTIONS[name]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "proof.json"


def identical(a, b):
    if isinstance(a, ct.StateSpace):
        return all(identical(getattr(a, name), getattr(b, name)) for name in ("A", "B", "C", "D", "dt"))
    if is_dataclass(a):
        return type(a) is type(b) and all(identical(getattr(a, f.name), getattr(b, f.name)) for f in fields(a))
    if isinstance(a, tuple):
        return type(b) is tuple and len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, np.ndarray):
        same = a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()
        return same and (a.dtype, a.shape) == (b.dtype, b.shape)
    return repr(a.item() if isinstance(a, np.generic) else a) == repr(b)


def edited(result, path, change):
    result.save(path)
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document, indent=1, sort_keys=True))
    return iqc.load(path)


def claim(document):
    return document["proof"]["theorem"]


def storage(document):
    return document["proof"]["storages"][0]


@pytest.mark.parametrize("name", QUESTIONS)
def test_results_come_back_bit_for_bit(name, path):
    """`IQC_KEEP=0.2.0 pytest tests/test_storage.py` also adds that release's files to tests/saved."""
    result = answer(name)
    if "IQC_KEEP" in os.environ and result.certified:
        path = KEPT / f"{os.environ['IQC_KEEP']}-{name.replace(' ', '-')}.json"
        assert not path.exists(), "kept files are never overwritten"
    result.save(str(path))
    loaded = iqc.load(path)
    assert identical(result, loaded) and repr(loaded) == repr(result)
    assert loaded.certified == loaded.verify(exact=True) == (name != "unstable")


def test_a_multiplier_that_depends_on_the_rate_is_saved_at_the_proven_rate(path):
    def echo(rho):  # w is at most the last v
        return iqc.Multiplier.from_factors(np.diag([1 / rho, 1]), np.diag([1, -1]), 1, hard=True)

    result = iqc.Feedback(ct.ss(0, 0.25, 1, 0, True), iqc.Constraint(echo)).rate()
    result.save(path)
    loaded = iqc.load(path)
    assert loaded.verify(exact=True) and loaded.bound == result.bound == pytest.approx(0.5, abs=1e-3)
    assert edited(result, path, lambda d: claim(d)["time"].update(rho=0.499)).rejected


def test_a_file_names_its_lemmas_and_weights(path):
    answer("modelled").save(path)
    proof = json.loads(path.read_text())["proof"]
    tags = {lemma["tag"] for lemmas in proof["lemmas"] for lemma in lemmas}
    assert "delay.constant/1" in tags and {weight["lemma"] for weight in proof["weights"]} == {*tags, ""}
    assert all(weight["name"] for weight in proof["weights"])


def test_every_kind_of_value(path):
    big = np.random.default_rng(0).normal(size=(120, 100)).T
    arrays = (
        big,
        big[:2] * 1j,
        np.array([np.inf, -0.0, 5e-324]),
        np.zeros((0, 3)),
        np.array(True),
        np.arange(3, dtype="i4"),
    )
    exact = (Fraction(1, 3), np.array([Fraction(1, 7), 2], object), 2**80, 1 - 2j, -math.inf, "é\ud800</>", None, ())
    result = answer("gain")
    result = replace(result, witness=Example((*arrays, *exact, np.float32(0.1), SAMPLED), "all"))
    result.save(path)
    assert identical(result, iqc.load(path))


def test_the_loop_is_stored_once_and_stays_usable(path):
    answer("modelled").save(path)
    assert path.read_text().count('"state_space/1"') == 1
    loaded = iqc.load(path)
    assert loaded.loop is loaded.certificate.claim.loop is loaded.witness.loop
    assert loaded.loop.nominal().input_labels == ["r"] and loaded.loop.analyze().certified


def test_a_fresh_interpreter_rechecks_without_a_solver(path):
    answer("modelled").save(path)
    program = """
import sys
import iqc_control as iqc

iqc.load(sys.argv[1])  # this imports the package
called = set()
sys.setprofile(lambda frame, *_: called.add(frame.f_globals.get("__name__", "")))
result = iqc.load(sys.argv[1])
verified = result.verify(exact=True)
sys.setprofile(None)
print(verified, result.bound, [name for name in called if ".sdp" in name or ".search" in name or "cvxpy" in name])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed.split() == ["True", repr(answer("modelled").bound), "[]"]


def scaled(array, factor):
    array["values"] = [factor * value for value in array["values"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda d: scaled(d["problem"]["plant"]["A"], -1),
        lambda d: scaled(d["problem"]["plant"]["B"], 1.01),
        lambda d: d["problem"]["delta"][0].update(hi=0.6),
        lambda d: claim(d).update(level=1.99),
        lambda d: scaled(storage(d), -1),
        lambda d: scaled(storage(d), 3),
        lambda d: [scaled(weight, 0) for weight in d["proof"]["weights"]],
        lambda d: d["proof"]["weights"].pop(),
        lambda d: d["proof"]["storages"].pop(),
        lambda d: d["proof"].update(lemmas=[]),
        lambda d: d["proof"].update(lemmas=d["proof"]["lemmas"] * 2),
        lambda d: d["problem"]["delta"][0].update(rate=1.0),
        lambda d: claim(d)["time"].update(decay=1.0),
    ],
)
def test_a_false_claim_is_not_certified(change, path):
    loaded = edited(answer("gain"), path, change)
    assert not loaded and loaded.bound is None and "fails the check" in loaded.reason
    assert not loaded.certificate.verify() and not loaded.certificate.verify(exact=True) and not loaded.verify()
    assert "not certified" in repr(loaded)
    loaded.save(path)
    assert not iqc.load(path).certified


def showing_another_loop(document):
    claim(document)["loop"] = json.loads(json.dumps(document["problem"]))
    document["problem"]["sign"] = -1


def showing_another_table(document):
    claim(document)["table"] = json.loads(json.dumps(document["problem"]["table"]))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gain", lambda d: d.update(version=3), "newer format 3"),
        ("gain", lambda d: d.update(version="1"), "damaged"),
        ("gain", lambda d: d.update(format="other"), "not a proof saved by iqc_control"),
        ("gain", lambda d: d.update(question="margin"), "another question"),
        ("saga", lambda d: d.update(question="gain"), "another question"),
        ("gain", showing_another_loop, "another loop"),
        ("saga", showing_another_table, "another loop"),
        ("gain", lambda d: d["problem"].update(tag="os.system"), "needs the tag 'os.system'"),
        ("gain", lambda d: claim(d).update(tag="stability/99"), "newer release"),
        ("gain", lambda d: d.update(problem={"class": "Popen", "fields": {}}), "needs the class 'Popen'"),
        ("gain", lambda d: d["proof"].pop("lemmas"), "lacks its theorem or its lemmas"),
        ("gain", lambda d: d["proof"].update(theorem=claim(d)["time"]), "lacks its theorem"),
        ("gain", lambda d: d["proof"].update(storages=[]), "storages"),
        ("gain", lambda d: d["problem"]["delta"][0].update(lo=5.0), "lo <= hi"),
        ("gain", lambda d: d["problem"].update(sign=3), "sign"),
        ("gain", lambda d: d["problem"]["plant"]["A"].update(values=[{"float": "nan"}]), "NaN"),
        ("gain", lambda d: claim(d).update(level="1"), "level of stability"),
        ("gain", lambda d: claim(d).update(extra=1), "no field 'extra'"),
        ("gain", lambda d: storage(d).update(shape=[10**9, 10**9]), "shape"),
        ("gain", lambda d: storage(d).update(shape=[0, 10**12], values=[]), "shape"),
        ("jump", lambda d: scaled(d["problem"]["modes"]["transition"], 0.5), "sum"),
    ],
)
def test_files_that_are_refused(name, change, message, path):
    with pytest.raises(ValueError, match=message):
        edited(answer(name), path, change)


def inside(document, *names):
    """The fields of the loop, or of an object within it."""
    node = document["problem"]
    for name in names:
        node = node[name]
    return node


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("saga", lambda d: inside(d, "table").update(kind="iag"), "kind must be"),
        ("saga", lambda d: d["problem"].update(tag="problem.cyclic/1"), "no field 'table'"),
        ("saga", lambda d: inside(d, "table").update(step=-1.0), "step must be positive"),
        ("saga", lambda d: inside(d, "table").update(m=11.0), "m must not exceed L"),
        ("saga", lambda d: inside(d, "table").update(classes=[]), "n must be a positive"),
        ("saga", lambda d: inside(d, "table", "classes", 0).update(count=-5), "count of a class"),
        ("saga", lambda d: inside(d, "table", "classes", 0).update(count=5), "sum to one"),
        ("saga", lambda d: claim(d).update(names=["staleness"]), "each multiplier"),
        ("iag", lambda d: inside(d).update(n=10**6), "too many terms"),
        ("iag", lambda d: inside(d).update(component_m=3.0), "component_m"),
        ("sgd", lambda d: scaled(inside(d, "sampling", "update")["A"], 0.5), "cannot rest"),
        ("sgd", lambda d: inside(d, "sampling", "update")["B"].update(IMAGINARY), "real"),
        ("sgd", lambda d: inside(d, "sampling").update(relative_noise=-0.5), "relative_noise"),
        ("sgd", lambda d: inside(d, "sampling").update(assumption="concave"), "assumption"),
        ("sgd", lambda d: claim(d).update(floor=None), "question"),
        ("jump", lambda d: inside(d, "modes", "plants", 1).update(dt=0), "mixed timebases"),
    ],
)
def test_a_method_cannot_contradict_itself(name, change, message, path):
    with pytest.raises(ValueError, match=message):
        edited(answer(name), path, change)


def test_a_proof_for_random_order_is_none_for_cyclic_order(path):
    cyclic = algorithms.iag(20, 1, 10, 1 / 30)
    assert cyclic.rate().attained > 1
    proven = algorithms.saga(20, 1, 10, 1 / 30).rate()
    with pytest.raises(ValueError, match="another loop"):
        replace(proven, loop=cyclic).save(path)
    with pytest.raises(ValueError, match="another loop"):
        replace(proven, loop=proven.certificate.claim.time).save(path)
    assert not edited(proven, path, lambda d: inside(d, "table").update(kind="sag"))


@pytest.mark.parametrize("name", ["saga", "iag", "sgd", "jump"])
@pytest.mark.parametrize("change", [{"decay": 1.0}, {"dt": 2.0}, {"rho": 1.5}])
def test_a_rate_must_fit_its_timebase(name, change):
    proof = answer(name).certificate
    time = replace(proof.claim.time, **change)
    assert not replace(proof, claim=replace(proof.claim, time=time), rho=time.rho, decay=time.decay).verify()


def test_truncated_and_foreign_files(path):
    answer("gain").save(path)
    content = path.read_bytes()
    for length in [0, 1, 10, 30, *range(50, len(content), 397), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            iqc.load(path)
    for foreign in [b"PK\x03\x04" + bytes(99), b"\x80\x04K\x01.", b"[1, 2]", b"[" * 10**5, b"\xff\xfe\xfd", b"null"]:
        path.write_bytes(foreign)
        with pytest.raises(ValueError, match="not a proof saved by iqc_control"):
            iqc.load(path)
    os.truncate(path, 2**30 + 1)
    with pytest.raises(ValueError, match="too many bytes"):
        iqc.load(path)
    path.unlink()


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda notes: notes["witness"].update(tag="witness.members/99"), "witness"),
        (lambda notes: notes["witness"].update(plain=[]), "witness"),
        (lambda notes: notes.update(attained="much"), "attained"),
        (lambda notes: notes.update(reason={"array": 1}), "reason"),
    ],
)
def test_a_note_that_cannot_be_read_does_not_lose_the_proof(change, lost, path):
    result = answer("gain")
    loaded = edited(result, path, lambda document: change(document["notes"]))
    assert loaded.bound == result.bound and loaded.verify(exact=True)
    assert not getattr(loaded, lost) and f"the file's {lost}" in repr(loaded)
    assert all(getattr(loaded, note) for note in {"witness", "attained", "reason"} - {lost})
    assert edited(result, path, lambda document: document.pop("notes")).bound == result.bound


def test_notes_cannot_change_the_verdict(path):
    def boast(document):
        claim(document).update(level=1.0)
        document["notes"].update(rejected=False, question="margin", certificate=None)

    loaded = edited(answer("gain"), path, boast)
    assert loaded.rejected and not loaded and loaded.question == "gain"


def test_a_witness_that_cannot_be_written_does_not_lose_the_proof(path):
    with pytest.warns(RuntimeWarning, match="without its witness.*class function"):
        replace(answer("rate"), witness=Example((lambda: 0,), "a function")).save(path)
    assert iqc.load(path).bound == answer("rate").bound and iqc.load(path).witness is None


@pytest.mark.parametrize("wrong", [None, 3, b"proof.json"])
def test_a_path_must_be_one(wrong):
    for call in (iqc.load, answer("gain").save):
        with pytest.raises(TypeError, match="path must be"):
            call(wrong)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    answer("gain").save(path)
    content = path.read_bytes()
    with pytest.raises(TypeError, match="class function cannot be saved"):
        replace(answer("rate"), loop=lambda: 0).save(path)
    with pytest.raises(FileNotFoundError, match=r"missing.proof"):
        answer("rate").save(path.parent / "missing" / "proof")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        answer("rate").save(path)
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions and pipes")
def test_saving_keeps_the_mode_and_replaces_only_regular_files(path):
    for mode in (0o600, 0o666):
        path.touch()
        path.chmod(mode)
        answer("gain").save(path)
        assert path.stat().st_mode & 0o777 == mode
    pipe, link = path.with_name("pipe"), path.with_name("link")
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    for target in (pipe, link):
        with pytest.raises(ValueError, match="not a regular file"):
            answer("gain").save(target)
        with pytest.raises(ValueError, match="not a regular file"):
            iqc.load(target)
    with pytest.raises(IsADirectoryError):
        answer("gain").save(path.parent)
    assert pipe.is_fifo() and link.is_symlink() and len(list(path.parent.iterdir())) == 3


def test_loading_and_solving_leave_the_warning_filters_alone(path, monkeypatch):
    """They belong to the whole process, so a thread that changes and restores them can leave another's behind."""
    answer("gain").save(path)
    loop = iqc.Feedback(LAG, iqc.Parameter(-0.5, 0.5))
    assert loop.analyze(solver="SCS")
    callers, enter = [], warnings.catch_warnings.__enter__

    def noting(self):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", noting)
    assert iqc.load(path) and loop.analyze(solver="SCS")
    assert not [name for name in callers if name.startswith("iqc_control")]


@dataclass(frozen=True)
class Small(iqc.Block):
    limit: float

    def state_iqcs(self, s):
        weight = s.program.nonnegative()
        s.claim(self.limit * s.v, weight)
        s.claim(s.w, -weight)

    def draw(self, rng, dt):
        return self.limit


def test_a_users_block(path):
    iqc.Feedback(LAG, Small(0.5)).analyze().save(path)
    assert iqc.load(path).loop.delta == (Small(0.5),) and iqc.load(path).verify(exact=True)

    @dataclass(frozen=True)
    class Sector(Small):
        pass

    iqc.Feedback(LAG, Sector(0.5)).analyze().save(path)
    assert iqc.load(path).loop.delta == (Sector(0.5),)


@dataclass(frozen=True, eq=False)
class Contracts(Claim):
    loop: iqc.Feedback
    time: Time

    def state(self, program):
        A, P = program.constant(self.loop.plant.A), program.storage(1)
        program.require(P)
        program.require(P - A.T @ P @ A)
        return Inequality(A, np.zeros((1, 0)), np.zeros((1, 1)))


def test_a_users_claim(path):
    loop = iqc.Feedback(SAMPLED, [])
    iqc.Result("stability", loop, certify(Contracts(loop, loop.time), np.zeros(0), [np.eye(1)])).save(path)
    assert iqc.load(path).verify(exact=True)
    assert iqc.load(path).certificate.assumptions == ("the theorem Contracts is true",)
    assert edited(iqc.load(path), path, lambda d: scaled(d["problem"]["plant"]["A"], 3)).rejected


@pytest.mark.parametrize("file", sorted(KEPT.glob("*.json")), ids=lambda file: file.stem)
def test_files_of_earlier_releases_still_prove_their_claims(file):
    result = iqc.load(file)
    assert result.certified and result.verify(exact=True)

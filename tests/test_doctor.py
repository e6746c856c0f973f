"""What `doctor`, `recover --dry-run` and `recover --salvage` say, and what they leave alone."""

import json
import random
from contextlib import closing

import pytest
from harness import kill_all, model, sums
from ledger import harms
from ledger.desk import Desk, judge, verdicts

from onceval.ledger.reader import Ledger


@pytest.fixture
def desk(tmp_path, provider):
    provider.script = verdicts
    desk = Desk(tmp_path)
    desk.eval(sums(4, {2: "[drop-once]"}), targets=[model(provider)], graders=["exact", judge(provider)])
    desk.report = desk.engine().document
    return desk


def test_a_labelled_hole_is_not_damage(desk):
    code, found = desk.ask("doctor")
    assert (code, found["counts"]["in_doubt"]) == (0, 1)
    assert list(found["tallies"].values()) == [4, 4, 6, 3, 0, 1, 0]


def test_every_fault_is_reported_and_its_trial_named(desk):
    desk.sql("UPDATE records SET body = x'00' WHERE trial = 1 AND n = 1; DELETE FROM records WHERE trial = 2")
    next(desk.folder.glob(".onceval/experiments/*")).write_text("{")
    code, found = desk.ask("doctor")
    assert code == 5 and {"index", "chains", "trials", "seal"} <= {
        fault["check"] for fault in found["faults"]
    }
    assert [fault["sample"] for fault in found["faults"] if "sample" in fault] == ["s0", "s1"]


def test_a_seal_still_holds_after_the_evidence_has_grown(desk):
    seal = desk.report["seal"]
    assert desk.ask("doctor", "--seal", seal[:16].upper()).document["given_seal"] == "current"
    desk.engine("regrade")
    assert desk.ask("doctor", "--seal", seal).document["given_seal"] == "earlier"
    assert desk.ask("doctor", "--seal", "0" * 64).code == 5


def test_only_the_seal_catches_a_forger_who_rebuilds_everything(desk):
    harms.forge(desk, random.Random(0), depth=2)
    with closing(Ledger(desk.ledger)) as ledger:
        (experiment,) = ledger.experiments.values()
        ((seq, seal),) = experiment.seals
        seal.digest = ledger.seal(experiment, seal.counts)
    harms.rewrite_note(desk, seq, seal)
    harms.rechain(desk)
    next(desk.folder.glob(".onceval/experiments/*")).unlink()
    assert desk.ask("doctor").code == 0
    assert desk.ask("doctor", "--seal", desk.report["seal"]).code == 5


def test_a_live_run_and_its_leftovers_are_not_damage(project, provider):
    project.eval(sums(12), targets=[model(provider)])
    provider.hold(after=4)
    run = project.start("run", "-c", 2)
    provider.wait_for(lambda bill: bill.billed == 6)
    assert project.json("doctor")["tallies"]["ambiguous_dispatches"] == 0
    assert "onceval stop" in project("recover", "--salvage", code=2).stderr
    kill_all(run)

    before = Desk(project.folder).data()
    assert project.json("doctor")["tallies"]["ambiguous_dispatches"] == 2
    statuses = [trial["status"] for trial in project.json("recover", "--dry-run")["trials"]]
    assert statuses.count("never_started") == 6 and statuses.count("dispatched_without_terminal") >= 2
    assert "Nothing is damaged" in project("recover", "--salvage").stderr
    assert Desk(project.folder).data() == before and provider.bill().billed == 6


def test_a_broken_schema_loses_no_trial(desk):
    data = desk.ledger.read_bytes()
    desk.ledger.write_bytes(bytes(4096) + data[4096:])
    assert desk.ask("recover", "--salvage").code == 0
    assert desk.ask("doctor", "--seal", desk.report["seal"]).code == 0


def test_salvage_mends_the_indexes_of_other_folders(desk):
    desk.write("sub/eval.yaml", json.dumps(desk.settings | {"name": "sub", "dataset": "../data.jsonl"}))
    desk("run", "sub", "--ledger", desk.ledger, code=None)
    desk.sql("DELETE FROM records WHERE trial = 1 AND n = 1")
    assert desk.ask("recover", "--salvage").code == 0
    assert desk.ask("doctor", "--ledger", str(desk.ledger), about="sub/eval.yaml").code == 0

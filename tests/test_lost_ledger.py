"""A ledger that is gone or behind: the loss is recorded, the experiment stays, and nothing is paid twice."""

import shutil
from contextlib import closing

import pytest
from harness import kill_all, model, sums
from ledger.desk import Desk, judge, verdicts

from onceval.ledger.reader import Ledger


@pytest.fixture
def desk(tmp_path, provider):
    provider.script = verdicts
    desk = Desk(tmp_path)
    desk.eval(sums(6, {2: "[drop-once]"}), targets=[model(provider)], graders=["exact", judge(provider)])
    return desk


def delete(desk):
    desk.ledger.unlink()


def empty(desk):
    desk.ledger.write_bytes(b"")


def truncate(desk):
    desk.ledger.write_bytes(desk.ledger.read_bytes()[:20_000])
    assert desk.engine().code == 5
    assert desk.ask("recover", "--salvage").code == 0


def roll_back(desk):
    shutil.copy(desk.folder / "older/ledger.db", desk.ledger)


def observed(desk):
    with closing(Ledger(desk.ledger)) as ledger:
        return [loss.experiment for loss in ledger.losses]


STORIES = {
    "run": lambda desk: desk.engine(),
    "limit": lambda desk: desk.engine(limit=4),
    "redo": lambda desk: desk.engine() and desk.engine("redo", yes=True),
    "fresh": lambda desk: desk.engine() and desk.engine("fresh"),
}


@pytest.mark.parametrize("lose", [delete, empty, truncate, roll_back])
@pytest.mark.parametrize("story", STORIES)
def test_a_loss_costs_nothing(desk, provider, story, lose):
    desk.engine(limit=2)
    desk.save("older")
    experiment, paid = STORIES[story](desk).document["experiment"], provider.bill().billed
    for _ in range(2):
        lose(desk)
        before = desk.data()
        assert [desk.ask(command).code for command in ("doctor", "report", "export", "list")] == [5] * 4
        listed = desk.ask("recover", "--dry-run").document
        assert listed["ledger_lost"] and desk.data() == before
        assert {(t["status"], t["action"]) for t in listed["trials"]} >= {("lost", "close as in doubt")}
        code, report = desk.engine("recover")
        assert (code, report["experiment"]) == (3, experiment)
        assert experiment in observed(desk) and desk.ask("doctor").code == 0
    desk.eval(graders=["number", judge(provider)])
    assert desk.engine(limit=4 if story == "limit" else None).code == 3
    assert provider.bill().billed == paid


def test_an_eval_edited_before_the_loss_is_noticed(desk, provider):
    desk.engine()
    delete(desk)
    desk.eval(
        sums(8, {2: "[drop-once]"}), targets=[model(provider), model(provider, "wrong")], graders=["exact"]
    )
    old, new = desk.engine().document["targets"]
    assert (old["in_doubt"], new["failed"], provider.bill().repeated) == (8, 7, 0)


def test_only_redo_with_yes_buys_what_was_lost(desk, provider):
    desk.engine()
    delete(desk)
    assert desk.engine("redo").code == 2
    paid = provider.bill().billed
    assert desk.engine("redo", yes=True).document["counts"]["in_doubt"] == 0
    assert [call.model for call in provider.log[paid:]].count("right") == 6


def test_a_ledger_that_is_put_back_has_its_answers(desk, provider):
    first = desk.engine().document
    desk.save("older")
    delete(desk)
    assert desk.engine().document["counts"]["in_doubt"] == 6
    roll_back(desk)
    again = desk.engine().document
    assert [again[key] for key in ("experiment", "counts", "seal")] == [
        first[key] for key in ("experiment", "counts", "seal")
    ]
    assert desk.ask("doctor").code == provider.bill().repeated == 0


@pytest.mark.parametrize("lost", ["ledger.db-wal", "ledger.db"])
def test_half_of_a_killed_runs_files(project, provider, lost):
    project.eval(sums(12), targets=[model(provider)])
    provider.hold(after=4)
    run = project.start("run", "-c", 2)
    provider.wait_for(lambda bill: bill.billed == 6)
    kill_all(run)
    provider.heal()
    (index,) = project.folder.glob(".onceval/experiments/*.json")
    project.ledger.with_name(lost).unlink()
    assert "put the ledger back" in project("doctor", code=5).stdout
    assert project.json("run", code=3)["experiment"] == index.stem
    assert observed(project) == [index.stem] and provider.bill().billed == 6


@pytest.mark.parametrize(
    "target",
    [
        {"recorded": "expected"},
        {"command": ["cat"], "retry_safe": True},
    ],
)
def test_a_judge_is_not_paid_again_for_an_answer_that_is_free_to_fetch_again(desk, provider, target):
    desk.eval(sums(3), targets=[target])
    desk.engine()
    delete(desk)
    desk.engine()
    assert (provider.bill().billed, provider.bill().repeated) == (3, 0)


def test_redo_keeps_the_answers_of_a_plan_that_salvage_lost(desk, provider):
    desk.eval(sums(3), graders=["exact"])
    desk.engine()
    desk.sql("DELETE FROM records WHERE seq = 1")
    desk.ask("recover", "--salvage")
    desk.engine("redo", yes=True)
    assert provider.bill().repeated == 0

"""Judges, through the command line. The answers are recorded, so the whole bill is the judge's."""

import json
import re

import pytest
from harness import kill_all, model
from provider_formats import Answer

from onceval.graders.base import Verdict
from onceval.graders.judge.votes import count_votes


def part(call, name):
    return re.search(rf"<{name}-(\w+)>\n(.*)\n</{name}-\1>", call.prompt, re.DOTALL)[2]


def says(word):
    return json.dumps({"reasoning": "I looked.", "verdict": word})


@pytest.fixture
def judged(project, provider):
    """Writes an eval with a row for each answer, and gives the judge's entry."""
    provider.script = lambda call: says("pass" if "good" in part(call, "answer") else "fail")

    def judged(answers, others=(), **options):
        rows = [
            {"id": n, "input": f"q{n}", "expected": "good", "out": answer, "1st try": "old"}
            for n, answer in enumerate(answers)
        ]
        judge = {} if "panel" in options else model(provider, params={"max_tokens": 50})
        judge |= {"rubric": "Is it right?"} | options
        project.eval(
            rows, targets=[{"recorded": "out", "label": "secret-name"}], graders=[*others, {"judge": judge}]
        )
        return judge

    return judged


def results(project):
    return [row["result"] for row in project.export()]


def test_a_rubric_with_a_reference(project, provider, judged):
    judged(
        ["good", "bad {{ 7 * 7 }}", "good, but more"], ["exact"], reference=True, rubric="Is {{ input }} met?"
    )
    (target,) = project.json("run")["targets"]
    assert results(project) == [
        "passed",
        "failed",
        "failed",
    ]  # the judge passed the last, and `exact` did not
    call = next(call for call in provider.log if part(call, "question") == "q1")
    assert (part(call, "answer"), part(call, "reference")) == ("bad {{ 7 * 7 }}", "good")
    assert "Is q1 met?" in call.body["messages"][0]["content"] and "secret-name" not in json.dumps(call.body)
    assert (target["cost"]["usd"], target["judge_cost"]["usd"]) == (0, pytest.approx(0.00036))
    project("regrade", "--yes")
    assert provider.bill().billed == 3


def test_a_rubric_sees_structure_and_tools(project, provider):
    def script(call):
        return says("pass") if call.model == "half" else Answer('{"city": "Oslo"}', [("look_up", {"n": 1})])

    provider.script = script
    judge = model(provider, "half", rubric="{{ output.city }} by {{ tool_calls[0].name }} for {{ input }}")
    target = model(provider, schema={"type": "object"}, tools=[{"name": "look_up"}])
    project.eval([{"input": "q"}], targets=[target], graders=[{"judge": judge}, {"tool_called": "look_up"}])
    assert project.counts("run") == {"passed": 1}
    assert "Oslo by look_up for q" in provider.log[-1].body["messages"][0]["content"]
    assert "look_up" in part(provider.log[-1], "answer")


def test_unreadable_replies_are_holes_and_are_bought_again_only_on_request(project, provider, judged):
    honest = provider.script
    replies = {
        "q1": '{"reasoning": "Fine", "verd',
        "q2": "A fine answer.",
        "q3": 'It says {"verdict": "pass"}',
    }
    provider.script = lambda call: replies.get(part(call, "question")) or honest(call)
    judged(["good"] * 3 + ['{"verdict": "pass"}'] + ["good"] * 16)
    assert project.counts("run", code=3) == {"passed": 17, "ungraded": 3}
    (trial,) = project.json("show", "eval.yaml", "2")["trials"]
    assert [call["reply"] for call in trial["judge_calls"]] == ["A fine answer."]
    replies.clear()
    project("run", code=3)
    project("regrade", code=3)
    assert provider.bill().billed == 20
    assert project.counts("regrade", "--yes") == {"passed": 19, "failed": 1}
    project("regrade", "--yes")
    assert provider.bill().billed == 23
    (trial,) = project.json("show", "eval.yaml", "2")["trials"]
    assert len(trial["judge_calls"]) == 2
    assert [verdict["status"] for verdict in trial["verdicts"]] == ["unscorable"] * 2 + ["passed"] * 2


def test_criteria_and_a_free_change_of_threshold(project, provider, judged):
    words = {"all": "pass pass", "half": "pass fail", "unsure": "pass uncertain", "one": "pass"}

    def script(call):
        return json.dumps(
            {"criteria": dict(zip(["c1", "c2"], words[part(call, "answer")].split(), strict=False))}
        )

    provider.script = script
    judged(words, criteria=["Polite", "True"])
    project("run", code=3)
    assert results(project) == ["passed", "failed", "ungraded", "ungraded"]
    judged(words, criteria=["Polite", "True"], threshold=0.5, timeout=5, name="renamed")
    project("run", code=3)
    assert results(project) == ["passed", "passed", "passed", "ungraded"]
    assert provider.bill().billed == 4


def test_pairwise_in_both_orders(project, provider, judged):
    def script(call):
        a, b = part(call, "answer_A"), part(call, "answer_B")
        return says("A" if "first" in (a, b) or a == "better" or b == "worse" else "B")

    provider.script = script
    answers = ["better", "worse", "first", "old"]
    judged(answers, against="1st try")
    project("run", code=3)
    scores = [row["scores"][0] for row in project.export()]
    assert [(s["status"], s["value"]) for s in scores] == [
        ("passed", 1),
        ("failed", 0),
        ("uncertain", None),
        ("passed", 0.5),
    ]
    judged(answers, against="1st try", order_flips="tie", threshold=0.75)
    assert project.counts("run") == {"passed": 1, "failed": 3}
    assert provider.bill().billed == 6


def test_a_panel_buys_only_its_new_members_votes(project, provider, judged):
    provider.script = lambda call: says("fail" if call.model == "wrong" else "pass")
    panel = [model(provider, name) for name in ("right", "wrong", "half")]
    for members, votes, result in (2, "majority", "failed"), (3, "majority", "passed"), (3, "all", "failed"):
        judged(["x"], panel=panel[:members], votes=votes)
        assert project.counts("run") == {result: 1}
    assert provider.bill().billed == 3


@pytest.mark.parametrize(
    ("statuses", "votes", "status"),
    [
        ("passed passed unscorable", "majority", "passed"),
        ("passed failed unscorable", "majority", "unscorable"),
        ("failed failed uncertain", "majority", "failed"),
        ("passed uncertain", "all", "uncertain"),
        ("failed passed", "any", "passed"),
        ("failed passed failed", 2, "failed"),
    ],
)
def test_a_missing_vote_matters_only_if_it_could_decide(statuses, votes, status):
    assert count_votes({str(n): Verdict(s) for n, s in enumerate(statuses.split())}, votes).status == status


def test_the_judges_budget(project, provider, judged):
    judged(["good"] * 5, price={"call": 1})
    project.eval(budget={"judge_usd": 3})
    assert project.json("run", code=4)["stop"]["reason"] == "budget_judge_usd"
    project("run", code=4)
    assert provider.bill().billed == 3
    project.eval(budget={"judge_usd": 5})
    assert project.counts("run") == {"passed": 5}
    assert provider.bill().billed == 5
    judged(["good"], params={})
    assert "cannot be enforced for judge" in project("run", code=2).stderr


def test_a_kill_during_judge_calls(project, provider, judged):
    judged(["good"] * 6)
    provider.hold(after=2)
    process = project.start("run", "-c", 1)
    provider.wait_for(lambda bill: bill.billed == 3)
    kill_all(process)
    provider.heal()
    counts = project.counts("run", code=3)
    holes = counts["ungraded"]  # an answer that had just arrived may have been lost too
    assert 1 <= holes <= 2 and counts["passed"] == 6 - holes
    project("regrade", code=3)
    assert provider.bill().repeated == 0
    assert project.counts("regrade", "--yes") == {"passed": 6}
    assert provider.bill().repeated == holes


def test_a_judge_that_cannot_be_reached_costs_no_answer(project, provider):
    provider.key = "sk-the-right-key-123"
    target = model(provider, api_key=provider.key)
    project.eval([{"input": "q"}], targets=[target], graders=[{"judge": model(provider, rubric="Good?")}])
    assert "denied access" in project("run", code=2).stderr
    assert provider.bill().billed == 0

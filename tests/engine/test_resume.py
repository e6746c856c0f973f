"""Crashes, resumes and redos, through the command."""

import itertools
import json

import pytest
from harness import kill_all, model, sums


def killed_at(project, provider, answered, in_flight, *arguments):
    provider.hold(after=answered)
    run = project.start("run", *arguments)
    provider.wait_for(lambda bill: bill.billed == answered + in_flight)
    kill_all(run)
    provider.heal()


def test_a_kill_costs_only_what_was_in_flight(project, provider):
    project.eval(sums(400), targets=[model(provider)], concurrency=8)
    killed_at(project, provider, 200, 8)
    status = project.json("status")
    assert (status["state"], status["stop"]["reason"], status["counts"]["in_doubt"]) == (
        "stopped",
        "engine_died",
        8,
    )

    report = project.json("run", code=3)
    (target,) = report["targets"]
    assert (target["passed"], target["in_doubt"], target["bounds"]) == (392, 8, [0.98, 1.0])
    assert target["cost"] == {"usd": pytest.approx(392 * 0.00012), "unavailable": 8}
    assert target["tokens"] == {"input": 39_200, "output": 3_920}
    assert (provider.bill().billed, provider.bill().repeated) == (400, 0)
    assert report["next"][0] == "onceval redo eval.yaml --yes"

    before = project.snapshot()
    assert project.json("run", code=3) == report
    assert project.snapshot() == before

    holes = [row for row in project.export() if row["result"] == "in_doubt"]
    (attempt,) = holes[0]["attempts"]
    assert (attempt["status"], attempt["code"]) == ("infra_failed", "indeterminate_after_dispatch")
    assert (holes[0]["output"], holes[0]["cost_usd"], holes[0]["latency_ms"]) == (None, None, None)
    assert holes[0]["terminal"]["evidence"] == {
        "schema_version": 1,
        "attempt_id": attempt["id"],
        "reason": "indeterminate_after_dispatch",
    }

    assert "--yes" in project("redo", code=2).stderr
    assert provider.bill().billed == 400
    redone = project.json("redo", "--yes")
    assert (redone["counts"]["passed"], redone["parent"], redone["draws"]) == (
        400,
        report["experiment"],
        {"0": 392, "1": 8},
    )
    assert redone["targets"][0]["earlier_draws_cost"] == {"usd": None, "unavailable": 8}
    assert {prompt for (_, prompt), n in provider.bill().calls.items() if n == 2} == {
        row["input"] for row in holes
    }
    assert project.json("run")["experiment"] == redone["experiment"]
    assert project.json("report", report["experiment"][:8])["counts"] == report["counts"]
    assert provider.bill().billed == 408


def test_each_fault_lands_in_its_class(project, provider):
    expected = {
        "[429-once]": ("passed", ["rate_limited", None]),
        "[503-once]": ("passed", ["overloaded", None]),
        "[429-always]": ("blocked", None),
        "[400]": ("blocked", ["bad_request"]),
        "[too-long]": ("failed", ["too_long"]),
        "[refuse]": ("failed", ["refusal"]),
        "[filter]": ("failed", ["content_filter"]),
        "[truncated]": ("failed", ["truncated"]),
        "[wrong-once]": ("failed", [None]),
        "[no-usage]": ("passed", [None]),
    } | {
        f"[{tag}-once]": ("in_doubt", ["indeterminate_after_dispatch"])
        for tag in ("drop", "hang", "trickle", "500", "504", "garbled", "error-in-200")
    }
    provider.retry_after = 0.05
    tags = {4 * n: tag for n, tag in enumerate(expected)}
    project.eval(sums(70, tags), targets=[model(provider, timeout=3)], max_infra_attempts=3, concurrency=3)
    summary = project("run", code=3).stdout
    rows = project.export()
    for n, tag in tags.items():
        result, codes = expected[tag]
        assert rows[n]["result"] == result, tag
        assert codes in (None, [attempt["code"] for attempt in rows[n]["attempts"]]), tag
    assert sum(attempt["counted"] for attempt in rows[8]["attempts"]) == 3
    assert provider.bill().repeated == 0
    assert all(
        words in summary
        for words in ("1 failed (truncated)", "2 in doubt (timeout)", "1 blocked (rate_limited)")
    )

    billed = provider.bill().billed
    assert project.counts("redo", "--yes", code=3) == {"passed": 63, "failed": 5, "blocked": 2}
    assert provider.bill().billed == billed + 7  # wrong, refused and filtered answers stay as they are


def test_repeats_are_distinct_and_survive_a_kill(project, provider):
    counter = itertools.count()
    provider.script = lambda call: str(next(counter))
    project.eval(sums(1), targets=[model(provider, retry_safe=True)], repeats=5, concurrency=1)
    killed_at(project, provider, 2, 1)
    project("run")
    outputs = [row["output"] for row in project.export()]
    assert outputs[:2] == ["0", "1"]
    assert len(set(outputs)) == 5
    project("run")
    assert [row["output"] for row in project.export()] == outputs
    assert provider.bill().billed == 6


def test_removing_finished_rows_after_a_kill(project, provider):
    project.eval(sums(20), targets=[model(provider)], concurrency=1)
    killed_at(project, provider, 10, 1)
    project.eval(sums(20)[2:])
    run = project("run", "--json", code=3)
    assert "samples went from 20 to 18" in run.stderr
    assert "8 reused" in run.stderr
    assert json.loads(run.stdout)["counts"]["passed"] == 17
    assert provider.bill().repeated == 0


def test_a_kill_during_grading_repeats_only_the_grading(project, provider):
    project.write(
        "graders.py",
        """
        import os, signal
        def check(output, sample):
            if os.environ.get("DIE"):
                os.kill(os.getpid(), signal.SIGKILL)
            return output == sample.expected
        """,
    )
    project.eval(sums(1), targets=[model(provider)], graders=[{"python": "graders.py:check"}])
    project.env["DIE"] = "1"
    assert "run the same command" in project("run", code=4).stderr
    del project.env["DIE"]
    provider.refuse()
    assert project.counts("run") == {"passed": 1}
    assert provider.bill().billed == 1


def test_changing_the_target_of_an_unfinished_experiment_needs_yes(project, provider):
    project.eval(sums(10), targets=[model(provider)], concurrency=1)
    killed_at(project, provider, 4, 1)
    project.eval(targets=[model(provider, params={"temperature": 0})])
    refusal = project("run", code=2).stderr
    assert "params.temperature" in refusal
    assert "--yes" in refusal
    assert "no longer describes" in project("recover", code=2).stderr
    assert provider.bill().billed == 5
    assert project.counts("run", "--yes") == {"passed": 10}


def test_an_unfinished_fresh_run_resumes(project, provider):
    project.eval(sums(10), targets=[model(provider)], concurrency=1)
    first = project.json("run")["experiment"]
    killed_at(project, provider, 14, 1, "--fresh")
    report = project.json("run", "--fresh", code=3)
    assert (report["parent"], report["draws"], provider.bill().billed) == (first, {"1": 10}, 20)
    assert project.json("run", "--fresh")["draws"] == {"2": 10}
    assert [experiment["origin"] for experiment in project.json("list")] == ["run", "fresh", "fresh"]


def test_plan_sends_and_writes_nothing(project, provider):
    project.eval(sums(10), targets=[model(provider, params={"max_tokens": 10})])
    plan = project.json("plan")
    assert (plan["to_run"], plan["reused"], provider.connections) == (10, 0, 0)
    assert 0.0002 < plan["estimated_usd"] < 0.002
    assert not (project.folder / ".onceval").exists()
    project("run", "--limit", 4)
    after = project.json("plan")
    assert (after["to_run"], after["reused"]) == (6, 4)
    assert project.json("run")["experiment"] == plan["experiment"]
    assert provider.bill().billed == 10


def test_a_finished_eval_needs_no_provider(project, provider):
    project.eval(sums(3), targets=[model(provider)])
    project("run")
    provider.refuse()
    project.eval(targets=[model(provider, label="renamed")])
    assert project.json("run")["targets"][0]["target"] == "renamed"
    project.eval(sums(4))
    assert "cannot connect" in project("run", code=2).stderr


@pytest.mark.parametrize(
    ("tags", "least", "code"),
    [({}, 1, 0), ({0: "[wrong]"}, 1, 1), ({0: "[drop]"}, 1, 3), ({0: "[drop]"}, 0.9, 0)],
)
def test_the_gate_sets_the_exit_code(project, provider, tags, least, code):
    project.eval(sums(10, tags), targets=[model(provider)], gate={"min_pass_rate": least})
    status = project.json("run", code=code)["gate"]["status"]
    assert status == {0: "passed", 1: "failed", 3: "inconclusive"}[code]


def test_a_sample_that_kills_the_engine_takes_others_along_only_once(project):
    project.write(
        "app.py",
        """
        import os, time
        def answer(question):
            time.sleep(0.05)
            return os._exit(9) if question == "2 + 1" else str(int(question.split()[0]) + 1)
        """,
    )
    target = {"python": "app.py:answer", "retry_safe": True}
    project.eval(sums(40), targets=[target], concurrency=4, max_infra_attempts=3)
    for _ in range(3):
        project("run", code=4)
    assert project.counts("run", code=3) == {"passed": 39, "in_doubt": 1}
    assert sum(len(row["attempts"]) > 1 for row in project.export()) <= 4


def test_run_reports_by_a_column_and_checks_it_first(project, provider):
    rows = [row | {"parity": n % 2} for n, row in enumerate(sums(4))]
    project.eval(rows, targets=[model(provider, "half")])
    assert "Did you mean 'parity'" in project("run", "--by", "party", code=2).stderr
    assert provider.log == []
    groups = project.json("run", "--by", "parity")["targets"][0]["groups"]
    assert [(group["value"], group["passed"]) for group in groups] == [(0, 0), (1, 2)]


def test_an_empty_source_pattern_is_refused(project):
    project.eval(sums(1), targets=[{"command": ["cat"], "sources": [""]}])
    assert "names no file" in project("plan", code=2).stderr

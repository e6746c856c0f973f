"""`regrade` grades stored answers again, and has no way to call a target."""

from harness import kill_all, model, sums


def test_a_b_a_with_the_provider_stopped_and_no_key(project, provider):
    project.env |= {"MY_KEY": "sk-1234567890-abcdef", "GIT_SHA": "1"}
    target = model(provider, api_key="${MY_KEY}", version="${GIT_SHA}")
    project.eval(sums(4, {3: "[500]"}), targets=[target])
    first = project.json("run", code=3)
    provider.refuse()
    del project.env["MY_KEY"], project.env["GIT_SHA"]

    project.eval(graders=[{"exact": "2"}])
    assert project.counts("regrade", code=3) == {"passed": 1, "failed": 2, "in_doubt": 1}
    project.eval(graders=["exact"])
    project("regrade", code=3)
    last = project.json("report")
    assert (last["experiment"], last["counts"]) == (first["experiment"], first["counts"])
    (trial,) = project.json("show", "eval.yaml", "s0")["trials"]
    assert [(v["status"], v["generation"]) for v in trial["verdicts"]] == [
        ("passed", 1),
        ("failed", 1),
        ("passed", 2),
    ]
    assert trial["judge_calls"] == [] and provider.bill().billed == 4


def test_a_broken_grader_is_mended(project, provider):
    project.write("graders.py", "def check(output, sample):\n    return output == sample.answer")
    project.eval(sums(2), targets=[model(provider)], graders=[{"python": "graders.py:check"}])
    assert project.counts("run", code=3) == {"ungraded": 2}
    project.write("graders.py", "def check(output, sample):\n    return output == sample.expected")
    (project.folder / "data.jsonl").unlink()  # the ledger has the samples
    assert project.counts("regrade") == {"passed": 2}
    assert provider.bill().billed == 2


def test_a_grading_limit_is_raised(project):
    project.eval(
        [{"out": "x"}], targets=[{"recorded": "out"}], graders=[{"command": "sleep 0.5", "timeout": 0.01}]
    )
    project("run", code=3)
    assert "timeout" in project.export()[0]["scores"][0]["reason"]
    project.eval(graders=[{"command": "sleep 0.5"}])
    assert project.counts("regrade") == {"passed": 1}


def test_expected_values_follow_their_rows(project, provider):
    rows = [row | {"expected": "x"} for row in sums(3)]
    project.eval(rows, targets=[model(provider)])
    assert project.counts("run") == {"failed": 3}
    asks_anew = {"id": "s1", "input": "1 + 1 + 0", "expected": "2"}
    project.eval([sums(4)[3], asks_anew, sums(1)[0]])
    project("regrade")
    assert [(row["sample"], row["expected"]) for row in project.export()] == [
        ("s0", "1"),
        ("s1", "x"),
        ("s2", "x"),
    ]
    assert provider.bill().billed == 3


def test_rows_without_ids_are_found_after_other_edits(project):
    rows = [{"input": "same", "out": str(n), "expected": "x"} for n in range(3)]
    project.eval(rows, targets=[{"recorded": "out"}])
    assert project.counts("run") == {"failed": 3}
    mended = [row | {"expected": row["out"], "note": "new"} for row in reversed(rows)]
    project.eval(mended)
    assert project.counts("regrade") == {"passed": 3}
    project.eval([row | {"expected": "0"} for row in mended], prompt="{{ out }}")
    assert project.counts("regrade") == {"passed": 1, "failed": 2}


def test_an_unfinished_run_is_regraded_as_far_as_it_came(project, provider):
    project.eval(sums(6), targets=[model(provider)], graders=[{"exact": "x"}])
    provider.hold(after=2)
    process = project.start("run", "-c", 1)
    provider.wait_for(lambda bill: bill.billed == 3)
    kill_all(process)
    provider.heal()
    project.eval(graders=["exact"])
    counts = project.counts("regrade", code=4)
    assert counts["passed"] >= 1 and "failed" not in counts and provider.bill().billed == 3
    assert "pending" not in project.counts("run", code=3)
    assert provider.bill().repeated == 0

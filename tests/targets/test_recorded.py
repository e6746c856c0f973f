"""Outputs that were made elsewhere."""


def test_outputs_are_graded_for_free_and_a_null_is_a_hole(project):
    outputs = ["4", "5", "", 4, None]
    rows = [{"id": n, "runs": [{"text": output}], "expected": "4"} for n, output in enumerate(outputs)]
    project.eval(rows, targets=[{"recorded": "runs.0.text"}], budget={"usd": 0})
    project("run", code=3)
    exported = project.export()
    assert [row["result"] for row in exported] == ["passed", "failed", "failed", "passed", "blocked"]
    assert [row["output"] for row in exported] == outputs
    assert {(row["cost_usd"], row["latency_ms"]) for row in exported} == {(0, None)}
    assert exported[4]["code"] == "not_recorded"

    rows[1]["runs"] = rows[4]["runs"] = rows[0]["runs"]
    project.eval(rows)
    assert project.json("plan")["reused"] == 3
    assert project.counts("run") == {"passed": 4, "failed": 1}


def test_a_missing_column_is_refused_with_its_line(project):
    project.eval(
        [{"reply": "a", "expected": "a"}, {"repl": "b", "expected": "b"}], targets=[{"recorded": "reply"}]
    )
    told = project("run", code=2).stderr
    assert "data.jsonl:2" in told
    assert "there is no column 'reply'. Did you mean 'repl'?" in told

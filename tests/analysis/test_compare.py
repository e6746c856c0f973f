"""`compare`, and the files that can stand for an experiment."""

import json

import pytest
from harness import model, sums
from pytest import approx

from onceval.analysis.baselines import read_sides
from onceval.analysis.comparison import compare
from onceval.core.errors import Mistake

FIGURES = ("pairs", "difference", "interval", "p_value", "changed", "unpaired")


def figures(comparison):
    return {key: comparison[key] for key in FIGURES}


def answers(**columns):
    """A row for each letter: y is right."""
    return [
        {"id": f"s{n}", "input": f"q{n}", "expected": "y", **dict(zip(columns, letters, strict=True))}
        for n, letters in enumerate(zip(*columns.values(), strict=True))
    ]


def test_two_targets_however_they_are_named(project, provider):
    targets = [model(provider, "half", label="abc"), model(provider, "right", label="x/y:8b")]
    project.eval(sums(13, {12: "[drop]"}), targets=targets)
    id = project.json("run", code=3)["experiment"][:8]
    found = project.json("compare")
    assert (found["pairs"], found["difference"], found["p_value"]) == (12, 0.5, 2 / 2**6)
    assert (found["a"]["pass_rate"], found["b"]["pass_rate"]) == (0.5, 1)
    assert found["bounds"] == [5 / 13, 7 / 13]
    assert found["changed"] == [{"sample": f"s{n}", "a": 0, "b": 1} for n in range(0, 12, 2)]
    assert found["unpaired"] == {"only_a": [], "only_b": [], "hole": ["s12"], "edited": []}
    assert found["comparable"] and found["test"] == "mcnemar_exact"
    for words in ("abc", "x/y:8b"), (id, "abc", "x/y:8b"), (f"{id}:abc", "eval.yaml:x/y:8b"):
        assert project.json("compare", *words) == found
    text = project("compare", "x/y:8b", "abc").stdout
    assert "B - A: -50.0 points over 12 pairs" in text and "6 worse: s0, s2" in text
    assert "Did you mean 'abc'?" in project("compare", "abd", "x/y:8b", code=2).stderr


def test_experiments_are_matched_by_label_and_never_pooled(project):
    project.eval(answers(a="yynn", b="yyyy", c="nnnn"), targets=[{"recorded": name} for name in "abc"])
    first = project.json("run")["experiment"]
    assert "needs two sides" in project("compare", code=2).stderr
    project.eval(answers(a="yyyn", b="nnyy")[::-1], targets=[{"recorded": name} for name in "ba"])
    project("run")
    found = project.json("compare", first, "eval.yaml")
    assert found["difference"] is None
    assert [(c["b"]["target"], c["difference"]) for c in found["comparisons"]] == [("b", -0.5), ("a", 0.25)]
    assert found["unmatched_targets"] == {"a": ["c"], "b": []}
    assert "only in A, and not compared: c" in project("compare", first, "eval.yaml").stdout


def test_sides_that_are_not_comparable(project):
    rows = answers(a="yyyyy")
    project.eval(rows[:4], targets=[{"recorded": "a"}])
    first = project.json("run")["experiment"]
    rows[1]["expected"], rows[2]["input"] = "n", "another"
    project.eval(rows[1:], graders=["contains"], repeats=2)
    project("run")
    found = project.json("compare", first, "eval.yaml")
    assert (found["pairs"], found["difference"], found["comparable"]) == (1, 0, False)
    assert [objection["code"] for objection in found["objections"]] == ["graders", "samples", "repeats"]
    assert found["unpaired"] == {"only_a": ["s0"], "only_b": ["s4"], "hole": [], "edited": ["s1", "s2"]}

    project.eval(rows[4:], graders=["exact"], repeats=1)
    project("run")
    found = project.json("compare", first, "eval.yaml")
    assert [found[key] for key in FIGURES[:4]] == [0, None, None, None]
    assert "Not comparable: no sample has a result" in project("compare", first, "eval.yaml").stdout


def test_a_row_without_input_is_known_by_its_prompt(project):
    rows = [{"id": n, "question": f"q{n}", "expected": "y", "a": "y"} for n in range(3)]
    project.eval(rows, prompt="{{ question }}", targets=[{"recorded": "a"}])
    first = project.json("run")["experiment"]
    project.eval([rows[0] | {"question": "another"}, *rows[1:]])
    project("run")
    assert project.json("compare", first, "eval.yaml")["unpaired"]["edited"] == ["0"]
    project.eval(rows, prompt="Briefly: {{ question }}")
    project("run")
    assert project.json("compare", first, "eval.yaml")["pairs"] == 3


def test_files_stand_for_an_experiment(project, provider):
    rows = sums(7, {6: "[drop]"})
    project.eval(rows, targets=[model(provider, "half")], repeats=2)
    first = project.json("run", code=3)["experiment"]
    assert "2 holes" in project("export", "--format", "baseline", "-o", "base.json").stderr
    project("export", "-o", "all.jsonl")
    project.write("array.json", project("export", "--json").stdout)
    baseline = (project.folder / "base.json").read_text()
    (project.folder / "windows.json").write_bytes(baseline.replace("\n", "\r\n").encode("utf-16"))
    project.write("sorted.json", json.dumps(json.loads(baseline), indent=2, sort_keys=True))

    project.eval(rows[::-1])
    project("run", code=3)
    assert project("export", "--format", "baseline").stdout == baseline
    assert sum('"passed"' in line for line in baseline.splitlines()) == 7

    project.eval(targets=[model(provider, "right")])
    project("run", code=3)
    expected = project.json("compare", first, "eval.yaml")
    assert (expected["pairs"], expected["difference"], expected["p_value"]) == (6, 0.5, approx(0.25))
    for name in ("base.json", "all.jsonl", "array.json", "windows.json", "sorted.json"):
        assert figures(project.json("compare", name, "eval.yaml")) == figures(expected)


def test_a_repeat_that_an_export_lacks_is_a_hole(tmp_path):
    trials = [{"target": "t", "sample": id, "repeat": n, "result": "passed"} for id in "ab" for n in (0, 1)]
    (path := tmp_path / "cut.jsonl").write_text("\n".join(map(json.dumps, trials[:3])))
    (side,) = read_sides(path, "cut.jsonl")
    assert compare(side, side)["unpaired"]["hole"] == ["b"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b"\xff\xff\xff",
        b'{"onceval_baseline":2}',
        b'{"onceval_baseline":1,"repeats":1,\n<<<<<<< HEAD',
        b'{"onceval_baseline":1,"repeats":1,"graders":{},"targets":{"t":{"template":"","samples":{"a":{"passed":2}}}}}',
        b'{"trial":"","target":"t","sample":"a","repeat":0,"result":"passed"}\n' * 2,
    ],
)
def test_a_bad_file_is_a_mistake(tmp_path, data):
    (path := tmp_path / "base.json").write_bytes(data)
    with pytest.raises(Mistake, match="is not a baseline, or is damaged"):
        read_sides(path, "base.json")

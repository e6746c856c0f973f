"""F1, edit distance, tool calls, limits and commands."""

import asyncio
import sys

import msgspec
import pytest

from onceval.core.dispatch import Bundle, ToolCall
from onceval.core.options import Project
from onceval.core.secrets import Secrets
from onceval.graders.base import Ungradable
from onceval.graders.command import CommandGrader
from onceval.graders.limits import CostLimit, LatencyLimit
from onceval.graders.similarity import F1, EditDistance
from onceval.graders.tools import ToolCalled


@pytest.fixture
def grade(tmp_path):
    def grade(kind, bundle, expected=None, **options):
        grader = kind(msgspec.convert(options, kind.Options), Project(tmp_path, Secrets()))
        try:
            return asyncio.run(grader.grade(bundle, grader.reference({"expected": expected}), None))[:2]
        except Ungradable:
            return "ungraded", None

    return grade


@pytest.mark.parametrize(
    ("output", "expected", "value"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("in Paris France", ["Lyon", "Paris"], 0.5),
        ("go go go", "go", 0.5),
        ("東京都", "東京", 0.8),
        ("", "x", 0),
        ("A", "a", 1),
        ("the", "A", 0),
        (42, 42, 1),
    ],
)
def test_f1(grade, output, expected, value):
    assert grade(F1, Bundle(output), expected) == ("passed" if value >= 0.8 else "failed", value)


def test_edit_distance(grade):
    assert grade(EditDistance, Bundle("kitten"), "sitting") == ("failed", 4 / 7)
    assert grade(EditDistance, Bundle("kitten"), "sitting", max_edits=3)[0] == "passed"
    assert grade(EditDistance, Bundle("HÉLLO"), ["x", "héllo!"], ignore_case=True) == ("passed", 5 / 6)
    assert grade(EditDistance, Bundle(""), "") == ("passed", 1)
    assert grade(EditDistance, Bundle("a" * 200_000), "b" * 200_000)[0] == "ungraded"


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ({}, True),
        ({"tool": "refund"}, False),
        ({"tool": "refund", "negate": True}, True),
        ({"tool": ""}, False),
        ({"arguments": {"id": 2.0}}, True),
        ({"arguments": '{"id": 1, "full": true}'}, True),
        ({"arguments": {"id": 2, "full": True}}, False),
        ({"arguments": {"id": True}}, False),
    ],
)
def test_tool_called(grade, options, passed):
    calls = [
        ToolCall("find", "{broken"),
        ToolCall("find", {"id": 1, "full": True}),
        ToolCall("find", {"id": 2}),
    ]
    assert grade(ToolCalled, Bundle(tool_calls=calls), "find", **options)[1] == passed


def test_no_tool_is_due(grade):
    assert grade(ToolCalled, Bundle("Hello"), None)[0] == "passed"


def test_limits(grade):
    costs = [grade(CostLimit, Bundle(usd=usd), max=0.3)[0] for usd in (0.1 + 0.2, 0.31, None)]
    times = [grade(LatencyLimit, Bundle(ms=ms), max="1.5s")[0] for ms in (1500, 1501, None)]
    assert costs == times == ["passed", "failed", "ungraded"]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("sys.exit(given['output'] != given['sample']['expected'])", ("passed", 1)),
        ("sys.exit(1)", ("failed", 0)),
        ("print('log'); print(0.25)", ("failed", 0.25)),
        ("print(False)", ("failed", 0)),
        ("print(float('nan'))", ("ungraded", None)),
        ("print(json.dumps({'passed': True, 'value': 0.1}))", ("passed", 0.1)),
        ("print({'passed': False})", ("ungraded", None)),
        ("print('FAIL')", ("failed", 0)),
        ("print('all is well')", ("passed", 1)),
        ("sys.exit(2)", ("ungraded", None)),
        ("1 / 0", ("ungraded", None)),
    ],
)
def test_command(grade, tmp_path, code, verdict):
    (tmp_path / "check.py").write_text(f"import json, sys\ngiven = json.load(sys.stdin)\n{code}")
    assert grade(CommandGrader, Bundle("$(é)"), "$(é)", command=[sys.executable, "check.py"]) == verdict

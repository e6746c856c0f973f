"""Proves cases sound at no model cost: the reference solution must pass, and doing nothing must fail.

It is an ordinary run of two stand-in targets, in a ledger that is thrown away.
"""

import asyncio
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from onceval.analysis.evidence import Evidence
from onceval.analysis.trials import select
from onceval.core.errors import Halt, Mistake
from onceval.core.notes import Selection
from onceval.engine.clock import AwakeLoop
from onceval.engine.control import Control
from onceval.engine.events import Emit
from onceval.engine.proposal import Request
from onceval.engine.session import Session
from onceval.graders.code import Code
from onceval.graders.tests import Tests
from onceval.ledger.home import Home
from onceval.ledger.reader import Ledger
from onceval.spec.evalfile import Eval, load
from onceval.spec.planner import draft
from onceval.spec.targets import NamedTarget
from onceval.targets.agent.reference import NO_SOLUTION, CodeStandIn, TaskStandIn


def check(file: Path, selection: Selection, concurrency: int, emit: Emit) -> dict[str, Any]:
    evaluation = _with_stand_ins(load(file, selection, with_targets=False))
    drafted, graders = draft(evaluation), {named.name for named in evaluation.graders.listed}
    found: dict[str, dict[str, tuple[str, str]]] = {}
    with tempfile.TemporaryDirectory(prefix="onceval-check-") as folder:
        # The targets and graders keep the real folder. Only the evidence goes here.
        evaluation.project = evaluation.project._replace(folder=Path(folder))
        request, control = Request("run", file, None, selection, concurrency=concurrency), Control()
        with asyncio.Runner(loop_factory=AwakeLoop) as runner:
            report = runner.run(Session(request, evaluation, drafted, control, emit).run())
        if control.cause:
            raise Halt("stopped", f"The check stopped: {control.cause}")
        home = Home(Path(folder))
        with closing(Ledger(home.ledger)) as ledger:
            for trial in select(Evidence(home, ledger, ledger.experiments[report["experiment"]])):
                found.setdefault(trial["sample"], {})[trial["target"]] = _result(trial, graders)
    cases = [_case(sample, **results) for sample, results in found.items()]
    sound = sum(case["sound"] for case in cases)
    return {"name": evaluation.settings.name, "ok": sound == len(cases), "sound": sound, "cases": cases}


def _with_stand_ins(evaluation: Eval) -> Eval:
    graders = evaluation.graders
    kinds = {type(named.grader) for named in graders.listed if named.keys.required} & {Tests, Code}
    if len(kinds) != 1:
        evaluation.reader.check()
        raise Mistake(f"{evaluation.path}: `check` needs a required `tests` or `code` grader, and not both.")
    graders.keep(lambda named: type(named.grader) in kinds)
    maker = TaskStandIn if Tests in kinds else CodeStandIn
    stand_ins = (maker(solves, evaluation.project) for solves in (True, False))
    targets = [NamedTarget(t, t.label, t.identity, t.label, str(evaluation.path)) for t in stand_ins]
    settings = msgspec.structs.replace(evaluation.settings, repeats=1, gate=None, budget=None)
    return replace(evaluation, settings=settings, targets=targets, prompts=evaluation.prompts[:1])


def _result(trial: dict[str, Any], graders: set[str]) -> tuple[str, str]:
    scores = [score for score in trial["scores"] if score["required"] and score["grader"] in graders]
    if trial["code"] == NO_SOLUTION:
        return "missing", ""
    if not scores:
        return "error", trial["detail"] or trial["code"] or "no `tests` or `code` grader applies"
    worst = min(scores, key=lambda score: {"failed": 0, "passed": 2}.get(score["status"], 1))
    return worst["status"] if worst["status"] in ("passed", "failed") else "error", worst["reason"]


def _case(sample: str, solution: tuple[str, str], nothing: tuple[str, str]) -> dict[str, Any]:
    problems = [
        solution[0] == "missing" and "there is no reference `solution`",
        solution[0] == "failed" and f"the solution fails: {solution[1]}",
        solution[0] == "error" and f"the solution could not be tried: {solution[1]}",
        nothing[0] == "passed" and "doing nothing passes",
        nothing[0] == "error" and nothing != solution and f"doing nothing could not be tried: {nothing[1]}",
    ]
    return {
        "sample": sample,
        "sound": not any(problems),
        "solution": solution[0],
        "nothing": nothing[0],
        "problems": [problem for problem in problems if problem],
    }

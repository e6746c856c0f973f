"""Runs generated Python against a row's tests, in a sandbox."""

import ast
import re
import secrets
import textwrap
import warnings
from typing import Any

from msgspec import field

from onceval.core.dispatch import Bundle
from onceval.core.identity import as_text
from onceval.core.options import Duration, Options, Project, seconds
from onceval.core.templates import Template
from onceval.graders.base import Ask, Ungradable, Verdict, verdict
from onceval.graders.sandboxed import Sandboxed, last_lines
from onceval.workspace.tasks import Task, cores

_FENCED = re.compile(r"(?ms)^([ \t]*)```[ \t]*(?:py(?:thon3?)?)[ \t]*\r?\n(.*?)(?:^\1```|\Z)", re.IGNORECASE)
_ANY_FENCE = re.compile(r"(?ms)^([ \t]*)```[^\n`]*\n(.*?)(?:^\1```|\Z)")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# Exit status 0 proves nothing, as the code may exit before the tests. Only this prints the word of the run.
_RUNNER = """
def run():
    import os, sys
    word, sources, tests, defined, used, exits, last = eval(sys.stdin.buffer.read())
    write, leave, told = os.write, os._exit, os.dup(1)
    os.dup2(2, 1)
    module = sys.modules["solution"] = type(sys)("solution")
    names, ran = vars(module), []

    def give_up(why):
        write(told, (word + why).encode())
        leave(1)

    def frames(error):
        trace = error.__traceback__
        while trace:
            yield trace.tb_frame.f_code.co_filename, trace.tb_lineno
            trace = trace.tb_next

    def hook(owner, name, *given):
        if hasattr(owner, name):
            import inspect
            function = getattr(owner, name)
            function(*given[: len(inspect.signature(function).parameters)])

    def marks(*owners):
        found = [getattr(owner, "pytestmark", []) for owner in (module, *owners)]
        return [mark for some in found for mark in (some if isinstance(some, list) else [some])]

    def excused(marks):
        return any(
            mark.name == "skip" or mark.name in ("skipif", "xfail") and (mark.args or [mark.kwargs.get("condition", True)])[0]
            for mark in marks
        )

    def call(name, test, kind=None):
        import inspect
        calls = [{}]
        for mark in marks(test, kind):
            if mark.name == "parametrize":
                if len(mark.args) != 2 or mark.kwargs.get("indirect"):
                    give_up(name + " is parametrized in a way that only pytest can run")
                keys, rows = mark.args
                bare = isinstance(keys, str) and "," not in keys
                keys = keys.replace(",", " ").split() if isinstance(keys, str) else keys
                rows = [
                    row.values if hasattr(row, "marks") else [row] if bare else row
                    for row in rows
                    if not excused(getattr(row, "marks", []))
                ]
                calls = [{**given, **dict(zip(keys, row))} for given in calls for row in rows]
        if not calls or excused(marks(test, kind)) or getattr(test, "__unittest_skip__", False):
            return ran.append(False)
        for given in calls:
            owner, scope = (kind(), "_method") if kind else (module, "_function")
            test = getattr(owner, name)
            try:
                inspect.signature(test, follow_wrapped=False).bind(**given)
            except TypeError:
                return name in used or give_up(name + " takes arguments, such as fixtures, that nothing gives")
            hook(owner, "setup" + scope, test)
            result = test(**given)
            if inspect.iscoroutine(result):
                import asyncio
                asyncio.run(result)
            elif inspect.isgenerator(result) or inspect.isasyncgen(result):
                give_up(name + " is a generator")
            hook(owner, "teardown" + scope, test)
            ran.append(True)

    def run_cases(kind):
        class Result(unittest.TestResult):
            def addError(self, test, error):
                errors.append(error[1])
            addFailure = addError
            def addSubTest(self, test, part, error):
                errors.extend(error[1:2] if error else [])
            def addSuccess(self, test):
                ran.append(True)
            def addSkip(self, test, why):  # the answer can cause any skip but a decorator's
                method = getattr(kind, getattr(test, "_testMethodName", ""), None)
                if not any(getattr(each, "__unittest_skip__", False) for each in (kind, method)):
                    errors.append(unittest.SkipTest(why))
                ran.append(False)
        errors = []
        unittest.defaultTestLoader.loadTestsFromTestCase(kind).run(Result())
        if errors:
            raise errors[0]

    try:
        for source in sources:
            exec(compile(source, "solution.py", "exec"), names)
        theirs = dict(names)
        if "unittest" in tests:
            import unittest
            unittest.main = lambda *args, **options: None
        if "pytest" in used:
            try:
                import pytest
            except ImportError:
                give_up("pytest is not installed in the sandbox")
            pytest.main = lambda *args, **options: 0
        names.update(__name__="__main__", __file__="tests.py")
        try:
            exec(compile(tests, "tests.py", "exec"), names)
        except SystemExit as error:
            lines = [line for file, line in frames(error) if file == "tests.py"]
            if error.code or "solution.py" in dict(frames(error)) or lines[-1] not in exits:
                raise
            if lines[0] < last:
                give_up("they exit before their end")
        hook(module, "setup_module", module)
        for name, test in list(names.items()):
            if name not in defined and (test is theirs.get(name) or getattr(test, "__module__", "") != "__main__"):
                continue
            if "unittest" in tests and isinstance(test, type) and issubclass(test, unittest.TestCase):
                run_cases(test)
            elif isinstance(test, type) and name.startswith("Test"):
                hook(test, "setup_class", test)
                for method in dir(test):
                    if method.startswith("test") and callable(getattr(test, method)):
                        call(method, getattr(test, method), test)
                hook(test, "teardown_class", test)
            elif name.startswith("test") and callable(test) and not isinstance(test, type):
                call(name, test)
        if ran and not any(ran):
            give_up("every test is skipped")
    except BaseException as error:
        lines = [line for file, line in frames(error) if file == "tests.py"]
        line = " at: " + tests.split("\\n")[lines[-1] - 1].strip() if lines else ""
        said = (type(error).__name__ + ": " + str(error)).strip(": ")
        write(told, (said + line).encode(errors="replace"))
        leave(1)
    write(told, word.encode())
    leave(0)
run()
"""


class CodeOptions(Options, kw_only=True):
    tests: str | None = None
    before: str | None = None
    interpreter: list[str] = field(default_factory=lambda: ["python3"])
    timeout: Duration = 10
    network: bool | None = None


class Code(Sandboxed):
    Options = CodeOptions
    shorthand = "tests"

    def __init__(self, options: CodeOptions, project: Project) -> None:
        super().__init__(options, project)
        self._timeout = seconds(options.timeout)
        self._tests = None if options.tests is None else Template(options.tests, typed=True)
        self._before = None if options.before is None else Template(options.before)
        if not options.interpreter:
            raise ValueError("`interpreter` is empty. Write such as [python3]")
        self.identity["image"] = self.site.identity(self.site.pin(Task())).get("image")

    def reference(self, sample: dict[str, Any]) -> dict[str, str]:
        """The defaults fit HumanEval and MBPP."""
        entry = as_text(sample.get("entry_point") or "")
        columns = (sample.get(name) for name in ("test", "tests", "test_list"))
        tests = self._tests.render(sample) if self._tests else next(filter(None, columns), None)
        if isinstance(tests, list) and all(isinstance(line, str) for line in tests):
            tests = "\n".join(tests)
        if not isinstance(tests, str) or not tests.strip():
            raise ValueError(
                'this row has no `test` to run. Fill it in, or write {code: {tests: "{{ COLUMN }}"}}'
            )
        tests = _completed(tests, entry)
        before = self._before.render(sample) if self._before else sample.get("prompt") if entry else ""
        return {"before": as_text(before or ""), "tests": tests, "entry": entry}

    async def grade(self, bundle: Bundle, reference: dict[str, str], ask: Ask) -> Verdict:
        code, word = extract(as_text(bundle.output or ""), reference["entry"]), secrets.token_hex(16)
        tests = reference["tests"]
        given = ascii((word, _sources(reference["before"], code), tests, *_outline(tests))).encode()
        argv = [*self.options.interpreter, "-I", "-c", _RUNNER]
        job = self.site.job(argv, Task(), stdin=given, timeout=self._timeout)
        async with cores():
            raw = await self.site.sandbox(self.network).run(job)
        if cut := self.cut_short(raw, self._timeout):
            return cut
        said = raw.body.decode(errors="replace")
        if said == word and not raw.status:
            return verdict(True)
        if said.startswith(word) and said != word:
            raise Ungradable(f"the tests cannot be run: {said.removeprefix(word)}")
        early = f"the program ended before its tests did, with exit status {raw.status}\n{last_lines(raw, 3)}"
        return verdict(False, (said if len(said) <= 1000 else said.partition(":")[0][:40]) or early.strip())


def _parsed(tests: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes in strings
            return ast.parse(tests)
    except SyntaxError as error:
        raise ValueError(
            f"the tests are not valid Python: {error.msg}, on their line {error.lineno}"
        ) from None


def _used(*nodes: ast.AST) -> set[str]:
    found = [part for node in nodes for part in ast.walk(node)]
    names = {part.id for part in found if isinstance(part, ast.Name)}
    return names | {part.attr for part in found if isinstance(part, ast.Attribute)}


def _completed(tests: str, entry: str) -> str:
    """With a call of `check`, if they lack one. Raises ValueError for tests that could not fail an answer."""
    body = _parsed(tests).body
    functions = {node.name: node for node in body if isinstance(node, _FUNCTIONS)}
    used = _used(*body)
    for name, node in functions.items():
        needs = len(node.args.args) > len(node.args.defaults) and not node.decorator_list and name not in used
        if (needs and name.startswith("test")) or any(
            "autouse" in ast.unparse(d) for d in node.decorator_list
        ):
            raise ValueError(f"`{name}` needs pytest's fixtures or other arguments. Use the `tests` grader")
    # What runs: the statements, the tests, and the functions that these reach.
    idle = (*_FUNCTIONS, ast.Import, ast.ImportFrom)
    live = [
        node for node in body if not isinstance(node, idle) or getattr(node, "name", "").startswith("test")
    ]
    for reached in live:
        names = {part.id for part in ast.walk(reached) if isinstance(part, ast.Name)}
        live += [functions.pop(name) for name in names & functions.keys()]
    if (check := functions.get("check")) and check not in live:
        if check.args.args and not entry:
            raise ValueError("the tests define `check` and never call it. Give the row an `entry_point`")
        call = f"check({entry if check.args.args else ''})"
        waited = f'__import__("asyncio").run({call})' if isinstance(check, ast.AsyncFunctionDef) else call
        return f"{tests}\n{waited}\n"
    if functions and not any(
        isinstance(part, ast.Assert | ast.Call | ast.Raise) for n in live for part in ast.walk(n)
    ):
        raise ValueError("the tests only define functions. Call them, or begin their names with `test`")
    return tests


def _outline(tests: str) -> tuple[list[str], list[str], list[int], int]:
    """For the runner: the names defined and used, the lines that exit, and where the last statement begins."""
    tree = _parsed(tests)
    defined = [node.name for node in tree.body if isinstance(node, (*_FUNCTIONS, ast.ClassDef))]
    exits = [
        node.lineno
        for node in ast.walk(tree)
        if (isinstance(node, ast.Call) and _used(node.func) & {"exit", "quit"})
        or (isinstance(node, ast.Raise) and "SystemExit" in _used(node))
    ]
    return defined, sorted(_used(tree)), exits, tree.body[-1].lineno if tree.body else 0


def extract(output: str, entry: str) -> str:
    """The last fenced block that defines the function; else the first that defines any; else the first."""
    blocks = [
        textwrap.dedent(text) if indent else text
        for indent, text in _FENCED.findall(output) or _ANY_FENCE.findall(output)
    ]
    named = [block for block in blocks if entry and re.search(rf"(?m)^def {re.escape(entry)}\b", block)]
    defining = [block for block in blocks if re.search(r"(?m)^(def|class) ", block)]
    return next(iter([*named[-1:], *defining, *blocks]), output)


def _sources(before: str, code: str) -> list[str]:
    """A completion goes on from the prompt. A whole program stands apart, as it may begin with `__future__`."""
    return [before, code] if re.search(r"(?m)^from __future__ ", code) else [_joined(before, code)]


def _joined(before: str, code: str) -> str:
    return f"{before}\n{code}" if re.match(r"\s*(def|class|import|from) ", code) else before + code

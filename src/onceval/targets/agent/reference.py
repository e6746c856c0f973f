"""The two stand-ins with which `check` tries a case: its reference solution, and doing nothing."""

from typing import Any

import msgspec

from onceval.core.dispatch import Bundle, Fault, Raw
from onceval.core.line import Line
from onceval.core.options import Project, seconds
from onceval.targets.agent import TIMEOUT
from onceval.targets.agent.bench import Bench, Unready
from onceval.targets.agent.outcome import reading
from onceval.targets.agent.presets import Preset
from onceval.targets.base import Target
from onceval.workspace.repository import Commit, PatchError, Workspace
from onceval.workspace.repository.git import Git
from onceval.workspace.sandbox import Mount
from onceval.workspace.sandbox.disk import in_thread
from onceval.workspace.tasks import Site, Solution, Task, argv_of

NO_SOLUTION = "no_solution"


class StandIn(Target):
    retry_safe = True
    needs_prompt = False

    def __init__(self, solves: bool, project: Project) -> None:
        self.label = self.endpoint = "solution" if solves else "nothing"
        self.identity = {"kind": self.label}
        self._solves = solves

    def worst_case(self, request: Any) -> float:
        return 0.0


class CodeStandIn(StandIn):
    def request(self, prompt: Any, sample: dict[str, Any]) -> Any:
        given = (sample.get(name) for name in ("solution", "canonical_solution", "code"))
        return next((code for code in given if code and isinstance(code, str)), None) if self._solves else ""

    async def send(self, request: str | None, dispatch: str) -> Raw:
        return Raw(0, (request or "").encode(), error=NO_SOLUTION * (request is None))

    def read(self, raw: Raw, at: float) -> Bundle:
        return Bundle(raw.body.decode(), raw.error, bool(raw.error), usd=0.0)


class TaskStandIn(StandIn):
    def __init__(self, solves: bool, project: Project) -> None:
        super().__init__(solves, project)
        self._site = Site(project)
        self._bench = Bench(self._site, project.secrets)

    def request(self, prompt: Any, sample: dict[str, Any]) -> dict[str, Any]:
        solution, task = Solution.of(sample), Task.of(sample)
        request = self._bench.request("", sample)
        if solution and solution.commit:  # two rows may share a base, but not the history after it
            later = self._site.origin(Task(task.repo, solution.commit))
            assert isinstance(later, Commit)
            solution = Solution(commit=later.commit)
        return request | {"solution": msgspec.to_builtins(solution), "repo": task.repo}

    async def preflight(self) -> None:
        await self._site.preflight()

    async def perform(self, request: dict[str, Any], line: Line) -> Raw:
        if self._solves and not request["solution"]:
            return Raw(0, error=NO_SOLUTION)
        task = self._bench.task(request)

        async def work(workspace: Workspace) -> Raw:
            await line.begin()
            if not self._solves:
                return Raw(0)
            return await self._solve(Solution(**request["solution"]), request["repo"], task, workspace)

        return await self._bench.attempt(task, work)

    async def _solve(self, solution: Solution, repo: str, task: Task, workspace: Workspace) -> Raw:
        site = self._site
        if solution.run:
            mounts = [Mount(site.path(solution.files), "/solution")] if solution.files else []
            limit = seconds(task.timeout or TIMEOUT)
            job = site.job(argv_of(solution.run), task, workspace=workspace, mounts=mounts, timeout=limit)
            raw = await site.sandbox(site.settings.network and not task.offline).run(job)
            raw.meta = raw.meta | {"limit": f"{limit:g}"}
            return raw
        try:
            patch = site.path(solution.file).read_bytes() if solution.file else solution.patch.encode()
            if solution.commit:
                base, later = site.origin(task), site.origin(Task(repo, solution.commit))
                assert isinstance(later, Commit)
                options = ["-r", "--binary", "--full-index", "--no-ext-diff", "--no-textconv"]
                paths = ["--", *(f":(exclude,literal){name}" for name in task.hide)]
                git = Git.users(later.repository)
                patch = await in_thread(git, "diff-tree", *options, base.identity, later.tree, *paths)
            await workspace.apply(patch)
        except (PatchError, OSError) as error:
            return Raw(1, meta={"stderr": " ".join(str(error).split())})
        return Raw(0)

    def read(self, raw: Raw, at: float) -> Bundle | Fault:
        """Whatever goes wrong is a finding about the case, and stops nothing."""
        if raw.error in (NO_SOLUTION, "spawn", *Unready):
            return Bundle(None, raw.error, True, raw.meta.get("stderr", ""), usd=0.0)
        found = reading(raw, Preset([], ""), 0.0)
        if isinstance(found, Bundle) and found.crashed:
            found.code = "solution_failed"
        return found

    async def close(self) -> None:
        await self._bench.close()

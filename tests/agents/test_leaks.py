"""What an agent must not be shown, and rows that `plan` must refuse."""

from functools import partial

import pytest

from onceval.core.options import Project
from onceval.core.secrets import Secrets
from onceval.spec.samples import plain_rows
from onceval.targets.agent import AgentOptions, AgentTarget
from onceval.workspace.tasks import Site, Task


def agent(folder, *private, **options):
    project = Project(folder, Secrets(), not_sources=frozenset(folder / name for name in private))
    return AgentTarget(AgentOptions(agent=["sh", "agent.sh"], **options), project)


def test_files_of_the_cases_repository_are_not_guessed(lab):
    lab.commit({"agent.sh": ""})
    for repo in ".", f"file://{lab.repo}":
        row = lab.row("bug", "", repo=repo)
        with pytest.raises(ValueError, match=r"today's calc\.py"):
            agent(lab.repo).request("", row)
        assert agent(lab.repo, sources=["agent.sh"]).request("", row)


def test_hidden_tests_are_never_sources(lab, project):
    project.write("agent.sh", "")
    project.write("other.py", "import hidden.test_calc\n")
    assert {path.name for path in agent(project.folder, "hidden").files} == {"agent.sh", "other.py"}
    with pytest.raises(ValueError, match=r"would see hidden/test_calc\.py"):
        agent(project.folder, "hidden", sources=["."])


def test_committed_tests_are_hidden(lab, project):
    text = (project.folder / "hidden/test_calc.py").read_text()
    old = lab.commit({"old/a.py": text, "old/empty.py": "", "other/b.py": "1", "fix.patch": "2"})
    lab.git("mv", "old", "hidden")
    lab.commit({"rows.jsonl": '{"tests": "other", "solution": "fix.patch"}\n'})
    lab.git("worktree", "add", "-q", "--detach", project.folder / "linked")
    own = frozenset(lab.repo / name for name in ("hidden", "rows.jsonl"))
    site = Site(Project(lab.repo, Secrets(), not_sources=own, read_rows=partial(plain_rows, folder=lab.repo)))
    for repo in ".", "../linked", f"file://{lab.repo}":
        assert site.pin(Task(repo, old)).hide == ["fix.patch", "old/a.py", "other"]
        assert site.pin(Task(repo, "main")).hide == ["fix.patch", "hidden", "other", "rows.jsonl"]


def test_slips_in_a_row(lab, project):
    with pytest.raises(ValueError, match="has `repository` but no `repo`"):
        Task.of({"repository": "repo", "sha": lab.base})
    site = Site(Project(project.folder, Secrets()))
    assert site.pin(Task("repo", lab.base, hide=["calc.py"])).hide == ["calc.py"]
    for task in Task("repo", lab.base, hide=["gone"]), Task("hidden", hide=["gone"]):
        with pytest.raises(ValueError, match="`hide` names 'gone'"):
            site.pin(task)

from pathlib import Path
from textwrap import dedent

import pytest

from onceval.core.errors import Mistake
from onceval.core.notes import Selection
from onceval.core.plan import decode_page
from onceval.spec.evalfile import load
from onceval.spec.planner import draft


class Plans:
    """Plans an eval in this process."""

    def __init__(self, project):
        self.project = project

    def __call__(self, text=None, rows=None, selection=None, **settings):
        """Gives the cases. `text` is the whole file; else it is made of `settings`."""
        if text is None:
            usual = {"targets": ["openai/a"], "graders": ["exact"]}
            self.project.settings = {}
            self.project.eval(rows or [{"input": "q", "expected": "a"}], **usual | settings)
        else:
            self.project.eval(rows or [{"input": "q", "expected": "a"}])
            (self.project.folder / "eval.yaml").write_bytes(dedent(text).lstrip("\n").encode())
        self.eval = load(Path("eval.yaml"), selection or Selection())
        drafted = draft(self.eval)
        self.design = drafted.design
        return [case for page in drafted.pages() for case in decode_page(page)]

    def mistakes(self, *arguments, **settings):
        with pytest.raises(Mistake) as caught:
            self(*arguments, **settings)
        return str(caught.value).splitlines()


@pytest.fixture
def plan(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    return Plans(project)

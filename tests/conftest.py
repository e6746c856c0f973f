import pytest
from harness import Project, kill_all
from provider import Provider


@pytest.fixture
def provider():
    with Provider() as serving:
        yield serving


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.started:
        if process.poll() is None:
            kill_all(process)

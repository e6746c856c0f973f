import os
import re
import shutil
import subprocess
import sys
import tarfile
import uuid

import pytest

BUG = "def add(a, b):\n    return a - b\n"
FIX = "sed -i 's/a - b/a + b/' calc.py"
HIDDEN = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
PROGRAMS = "sh bash cat chmod chown cp mkdir sleep stat"


class Lab:
    """An eval with a repository that has a bug, and a hidden test that finds it."""

    fix = FIX
    pytest = ["python3", "-m", "pytest", "-q"]  # noqa: RUF012

    def __init__(self, project):
        self.project, self.repo = project, project.folder / "repo"
        project.env |= {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        self.base = self.commit({"calc.py": BUG})
        project.write("hidden/test_calc.py", HIDDEN)

    def git(self, *arguments, folder=None, stdin=None):
        who = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgSign=false"]
        done = subprocess.run(
            ["git", *who, *arguments], cwd=folder or self.repo, input=stdin, capture_output=True
        )
        assert not done.returncode, done.stderr
        return done.stdout.decode().strip()

    def commit(self, files):
        for name, data in files.items():
            (path := self.repo / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")

    def row(self, name, script, **columns):
        return {"id": name, "repo": "repo", "commit": self.base, "input": script, **columns}

    def eval(self, scripts, agent=None, tests=None, **settings):
        """The agent runs its prompt as a shell script. The usual tests need no pytest, which starts slowly."""
        self.project.write("agent.sh", 'eval "$(cat)"\n')
        rows = [self.row(*item) for item in scripts.items()] if isinstance(scripts, dict) else scripts
        plain = {"files": "hidden/", "run": ["python3", "-Sc", "import test_calc as t; t.test_add()"]}
        settings.setdefault("graders", [{"tests": plain | (tests or {})}])
        self.project.eval(rows, targets=[{"agent": ["sh", "agent.sh"], **(agent or {})}], **settings)

    def run(self, command="run", code=0):
        self.project(command, code=code)
        return {row["sample"]: row for row in self.project.export()}

    def results(self, command="run", code=0):
        return {name: row["result"] for name, row in self.run(command, code).items()}

    def patch(self, sample):
        done = self.project.start("show", sample, "--patch")
        patch = done.stdout.buffer.read()
        assert done.communicate() and not done.returncode
        return patch


@pytest.fixture
def lab(project):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return Lab(project)


@pytest.fixture
def podman(tmp_path_factory):
    """The name of an image of a few of this machine's programs, and the `sandbox` setting for it."""
    if not (shutil.which("podman") and shutil.which("runc")):
        pytest.skip("podman and runc are not installed")
    programs = {f"bin/{name}": shutil.which(name) for name in PROGRAMS.split()}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    archive = tmp_path_factory.mktemp("image") / "image.tar"
    with tarfile.open(archive, "w", dereference=True) as tar:
        for name, path in (programs | {p[1:]: p for p in re.findall(r"(/\S+) \(0x", linked)}).items():
            tar.add(path, name)
    name, label = f"localhost/onceval-test:{uuid.uuid4().hex[:12]}", f"onceval-test={uuid.uuid4().hex}"
    subprocess.run(
        ["podman", "import", "-q", "-c", f"LABEL {label}", archive, name], check=True, capture_output=True
    )
    # For machines where podman's defaults do not work, such as small virtual ones.
    arguments = ["--runtime", "runc", "--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
    yield name, {"kind": "podman", "engine_args": arguments}
    made = subprocess.run(
        ["podman", "images", "-q", "--filter", f"label={label}"], capture_output=True, text=True
    )
    subprocess.run(["podman", "rmi", "--force", *made.stdout.split()], capture_output=True)

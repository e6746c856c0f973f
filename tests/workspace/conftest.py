import asyncio
import os
import re
import shutil
import subprocess
import sys
import tarfile
import uuid

import pytest

from onceval.workspace.sandbox import Image, Job, SandboxOptions, create

# For machines where podman's defaults do not work, such as small virtual ones.
ENGINE_ARGS = ["--runtime", "runc", "--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
PROGRAMS = "sh bash cat chown cp env head id ls mkdir rm setsid sleep stat tail touch yes"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """A few of this machine's programs, so that no registry is needed."""
    need("podman", "runc")
    programs = {f"bin/{name}": shutil.which(name) for name in PROGRAMS.split()}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", linked)}
    archive = tmp_path_factory.mktemp("image") / "image.tar"
    with tarfile.open(archive, "w", dereference=True) as tar:
        for name, path in (programs | libraries).items():
            tar.add(path, name)
    name = f"localhost/onceval-test:{uuid.uuid4().hex[:12]}"
    subprocess.run(["podman", "import", "-q", archive, name], check=True, capture_output=True)
    yield Image(name)
    subprocess.run(["podman", "rmi", "--force", name], capture_output=True)


class Box:
    """Runs shell scripts in one kind of sandbox."""

    def __init__(self, kind, folder, image=None):
        self.kind, self.folder, self.image = kind, folder, image
        self.options = {"kind": kind} | ({"engine_args": ENGINE_ARGS} if image else {})

    def sandbox(self, **options):
        return create(SandboxOptions(**self.options | options), self.folder)

    def job(self, script, **job):
        argv = ["bash", "-c", script] if isinstance(script, str) else script
        return Job(argv, **{"image": self.image, "timeout": 60} | job)

    def __call__(self, script, options=None, **job):
        return asyncio.run(self.sandbox(**options or {}).run(self.job(script, **job)))

    def says(self, script, options=None, **job):
        raw = self(script, options, **job)
        assert (raw.status, raw.error) == (0, ""), raw
        return raw.body.decode().strip()


@pytest.fixture
def bubblewrap(tmp_path, monkeypatch):
    need("bwrap")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    return Box("bubblewrap", tmp_path)


@pytest.fixture
def podman(tmp_path, image):
    return Box("podman", tmp_path, image)


@pytest.fixture
def none(tmp_path):
    return Box("none", tmp_path)


@pytest.fixture(params=["bubblewrap", pytest.param("podman", marks=pytest.mark.slow)])
def sealed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["bubblewrap", "none", pytest.param("podman", marks=pytest.mark.slow)])
def box(request):
    return request.getfixturevalue(request.param)


class Source:
    """A user's repository."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments, stdin=None):
        who = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgSign=false"]
        done = subprocess.run(["git", *who, *arguments], cwd=self.path, input=stdin, capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout.decode().strip()

    def commit(self, files):
        """Bytes, or a mode and bytes, go in as they are, whatever the attributes and the file system."""
        rows = b""
        for name, file in files.items():
            mode, data = file if isinstance(file, tuple) else ("100644", file)
            blob = "1" * 40 if mode == "160000" else self.git("hash-object", "-w", "--stdin", stdin=data)
            rows += os.fsencode(f"{mode} {blob}\t{name}\0")
        self.git("update-index", "-z", "--index-info", stdin=rows)
        self.git("commit", "-q", "--allow-empty", "-m", "A change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source")

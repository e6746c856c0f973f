import asyncio
import os
import shutil
import subprocess
import sys
import threading
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from onceval.core.errors import Halt
from onceval.workspace.repository import EMPTY, Bases, Folder, SetupFailed, resolve
from onceval.workspace.sandbox import Job, Mount

LINK = "120000"


def git(ws, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=ws.tree, errors="replace").strip()


def test_identity_is_the_tree_wherever_the_repository_is(source, tmp_path):
    commit = source.commit({"a": b"1", "d/up": (LINK, b"../a"), "loop": (LINK, b"loop")})
    source.commit({})
    shutil.copytree(source.path, tmp_path / "moved")
    found = resolve(source.path, commit[:8])
    assert (found.commit, found.identity) == (commit, source.git("rev-parse", "HEAD^{tree}"))
    assert resolve("moved", "main", folder=tmp_path).identity == found.identity
    source.git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    assert source.path in resolve(tmp_path / "linked", "HEAD").private


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"vendor": ("160000", b"")}, "'vendor' is a submodule"),
        ({"link": (LINK, b"/outside")}, "'link' leads out"),
        ({"d/link": (LINK, b"../../outside")}, "'d/link' leads out"),
        ({"d/top": (LINK, b".."), "link": (LINK, b"d/top/..")}, "'link' leads out"),
        ({"Dir/a": b"", "dir/b": b""}, "'Dir' and 'dir' are one path"),
        ({"caf\udce9": b""}, "not UTF-8"),
    ],
)
def test_lint(source, files, complaint):
    with pytest.raises(ValueError, match=complaint):
        resolve(source.path, source.commit(files))


def test_a_missing_repository_or_commit(source):
    source.commit({})
    source.commit({"a": b""})
    (source.path / "inner").mkdir()
    for repo, commit, complaint in [
        ("absent", "HEAD", "no such folder"),
        ("inner", "HEAD", "not a git repository"),
        (".", "f" * 40, "has no commit"),
        (".", "HEAD~1..HEAD", "has no commit"),
        (".", "--all", "not a commit"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            resolve(repo, commit, folder=source.path)


def test_a_url_is_mirrored_once(source, tmp_path):
    url, cache = source.path.as_uri(), tmp_path / "cache"
    first = source.commit({"a": b"1"})
    assert resolve(url, "main", cache).commit == first
    second = source.commit({"a": b"2"})
    assert resolve(url, second, cache).commit == second
    source.git("branch", "later")
    assert resolve(url, "later", cache).commit == second
    with pytest.raises(ValueError, match="has no commit"):
        resolve(url, "f" * 40, cache)
    shutil.rmtree(source.path)
    assert resolve(url, "main", cache).commit == first
    with pytest.raises(ValueError, match="cannot be read"):
        resolve(f"{url}-absent", "main", cache)


def test_a_urls_password_is_neither_kept_nor_shown(source, tmp_path, monkeypatch):
    class Guarded(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {b64encode(b'me:decoy').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    commit = source.commit({"a": b"1"})
    source.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=source.path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://me:decoy@127.0.0.1:{server.server_port}"
        assert resolve(f"{url}/.git", "main", tmp_path / "cache").commit == commit
        with pytest.raises(ValueError, match="cannot be read") as caught:
            resolve(f"{url}/absent", "main", tmp_path / "cache")
        server.shutdown()
    assert "decoy" not in str(caught.value)
    assert not any(b"decoy" in path.read_bytes() for path in tmp_path.glob("cache/**/*") if path.is_file())


def test_a_workspace_is_one_commit_of_exact_bytes(source, tmp_path):
    attributes = b"* text eol=crlf ident\nkept export-ignore\n*.u working-tree-encoding=UTF-16\n"
    files = {".gitattributes": attributes, ".gitignore": b"kept\n", "kept": b"$Id$\n", "a.u": b"a\r\nb\n"}
    commit = source.commit(files | {"run": ("100755", b""), "link": (LINK, b"kept"), "t/hidden/a": b"secret"})
    source.commit({"fix": b"later"})

    async def look(cache):
        base = await Bases(cache).get(resolve(source.path, commit), hide=["t/hidden/"])
        async with base.workspace() as ws:
            assert {name: (ws.tree / name).read_bytes() for name in files} == files
            assert os.access(ws.tree / "run", os.X_OK) and os.readlink(ws.tree / "link") == "kept"
            assert not (ws.tree / "t").exists()
            assert {path.lstat().st_mtime for path in ws.tree.glob("[!.]*")} == {946684800}
            assert all(path.is_dir() or path.lstat().st_nlink == 1 for path in ws.tree.rglob("*"))
            objects = git(ws, "cat-file", "--batch-all-objects", "--batch")
            assert "secret" not in objects and "later" not in objects
            assert not git(ws, "status", "--porcelain") + git(ws, "remote") + git(ws, "reflog")
            for name in files:
                (ws.tree / name).touch()
            assert not git(ws, "status", "--porcelain") and await ws.patch() == b""
            git(ws, "fsck", "--strict")
            return git(ws, "log", "--all", "--format=%H")

    first = asyncio.run(look(tmp_path / "one"))
    assert len(first) == 40 and first == asyncio.run(look(tmp_path / "two"))


def test_folders_and_nothing_are_bases_too(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "a").write_text("1")
    origin = Folder.at(folder)
    assert Folder.at(shutil.copytree(folder, tmp_path / "moved")).identity == origin.identity

    async def main():
        assert set((await Bases(tmp_path / "one").get(origin)).files) == {"a"}
        async with (await Bases(tmp_path / "one").get(EMPTY)).workspace() as ws:
            await ws.put({"new": b"1\n"})
            assert b"+++ b/new" in await ws.patch()
        (folder / "a").write_text("2")
        with pytest.raises(Halt, match="changed"):
            await Bases(tmp_path / "two").get(origin)

    asyncio.run(main())
    with pytest.raises(ValueError, match="cannot be read"):
        Folder.at(tmp_path / "absent")


def test_setup_runs_once_and_belongs_to_the_base(bubblewrap, source, tmp_path):
    origin = resolve(source.path, source.commit({".gitignore": b"build/\n", "a": b"1\n", "hidden": b""}))
    (tmp_path / "runs").mkdir()
    script = """[ ! -e hidden ] && mkdir build __pycache__ &&
        echo 2 | tee -a a __pycache__/a build/out new ~/tool /runs/count && git commit -qam x"""
    setup = Job(["sh", "-c", script], mounts=[Mount(tmp_path / "runs", "/runs", writable=True)])

    async def main():
        sandbox = bubblewrap.sandbox()
        caches = [Bases(tmp_path / "cache") for _ in range(3)] * 2
        base, *_ = await asyncio.gather(*(bases.get(origin, ["hidden"], setup, sandbox) for bases in caches))
        assert (tmp_path / "runs/count").read_text() == "2\n"
        async with base.workspace() as ws:
            assert (ws.tree / "a").read_text() == "1\n2\n" and (ws.home / "tool").exists()
            assert git(ws, "ls-files").split() == [".gitignore", "a", "new"]
            assert git(ws, "log", "--format=%s") == "Base" and not git(ws, "status", "--porcelain")
            (ws.tree / "__pycache__/a").write_text("compiled again")
            assert await ws.patch() == b""
            (ws.tree / "build/out").write_text("3\n")
            assert b"-2\n+3\n" in await ws.patch()
        async with base.workspace() as ws:
            assert (ws.tree / "build/out").read_text() == "2\n"
        with pytest.raises(SetupFailed, match="exit status 4\nno luck"):
            await caches[0].get(origin, [], Job(["sh", "-c", "echo no luck >&2; exit 4"]), sandbox)

    asyncio.run(main())


def test_a_damaged_base_is_built_again(source, tmp_path):
    origin = resolve(source.path, source.commit({"a": b"whole"}))
    asyncio.run(Bases(tmp_path / "cache").get(origin))
    (file,) = tmp_path.glob("cache/bases/*/tree/a")
    file.write_bytes(b"\0" * 5)
    asyncio.run(Bases(tmp_path / "cache").get(origin))
    assert file.read_bytes() == b"whole"


def test_a_kill_during_a_build_leaves_nothing_that_counts(tmp_path):
    script = """
import asyncio, os, pathlib
from onceval.workspace.repository import *
from onceval.workspace.sandbox import *
setup = Job(["sh", "-c", 'touch half; [ -z "$DIE" ] || { kill -9 $DIE; exit; }; touch whole'])
sandbox = create(SandboxOptions(kind="none", env=["DIE"]), pathlib.Path())
os.environ["DIE"] = "" if os.path.exists("cache") else str(os.getpid())
print(*asyncio.run(Bases(pathlib.Path("cache")).get(EMPTY, [], setup, sandbox)).files)
"""
    first, second = (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True) for _ in "12"
    )
    assert (first.returncode, second.stdout) == (-9, b"half whole\n")
    assert not list(tmp_path.glob("cache/rooms/*"))

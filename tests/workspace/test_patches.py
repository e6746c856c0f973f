import asyncio
import os
import subprocess
import sys

import pytest

from onceval.workspace.repository import Bases, PatchError, patches, resolve, touched

FILES = {
    ".gitignore": b"*.log\n",
    "a.py": b"one\n",
    "crlf.txt": b"a\r\nb\r\n",
    "d/b.py": b"two\n",
    "e/b.py": b"owt\n",
    "link": ("120000", b"a.py"),
    "run": ("100755", b"#!/bin/sh\n"),
}


@pytest.fixture
def base(source, tmp_path):
    return asyncio.run(Bases(tmp_path / "cache").get(resolve(source.path, source.commit(FILES))))


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/b.py").write_text("decoy")
    yield tmp_path / "outside"
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"b.py": "decoy"}


def sh(ws, script):
    subprocess.run(["bash", "-ec", script], cwd=ws.tree, check=True, capture_output=True)


def state(tree):
    return {
        str(path.relative_to(tree)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in tree.rglob("*")
        if ".git" not in path.relative_to(tree).parts and (path.is_symlink() or path.is_file())
    }


CHANGES = {
    "commits": (
        "echo 1 >a.py; git commit -qam x; echo 2 >new; git add new; echo 3 >new; git checkout -qb x",
        "a.py new",
    ),
    "ignored": ("echo x >out.log; echo x >a.py; git update-index --assume-unchanged a.py", "a.py out.log"),
    "binary": (r"printf '\x89PNG\0\xff' >a.png; printf 'caf\xe9\n' >a.py; : >empty", "a.png a.py empty"),
    "line ends": (
        r"echo '* text=auto' >.gitattributes; printf 'a\r\nc \r\nd' >crlf.txt",
        ".gitattributes crlf.txt",
    ),
    "renamed": ("git mv a.py z.py", "a.py z.py"),
    "modes": ("chmod +x a.py; chmod -x run", "a.py run"),
    "links": ("rm link a.py; echo x >link; ln -s nowhere a.py", "a.py link"),
    "folders and files": ("rm -r d a.py; echo x >d; mkdir a.py; echo y >a.py/z", "a.py a.py/z d d/b.py"),
    "swapped folders": ("mv d x; mv e d; mv x e", "d/b.py e/b.py"),
    "forged times": ("echo eno >a.py; touch -r run a.py", "a.py"),
    "no .git": ("rm -rf .git; echo x >a.py", "a.py"),
    "nested .git": ("git init -q d; echo x >d/new", "d/new"),
    "odd names": (r"""echo x | tee 'é' '"q\' $'a\tb' -- -n $'\xe9'""", None),
    "odder names": (
        r"echo x >$'a\nb'; echo y >'a b '; echo 'diff --git a/x b/x' >'*'; mkdir git~1; echo >git~1/a",
        None,
    ),
    "everything gone": ("rm -rf * .git*", " ".join(FILES)),
}


@pytest.mark.parametrize(("script", "paths"), CHANGES.values(), ids=CHANGES)
def test_a_patch_reapplies_byte_for_byte(base, script, paths):
    async def main():
        async with base.workspace() as ws, base.workspace() as fresh, base.workspace() as by_git:
            sh(ws, script)
            patch = await ws.patch()
            changed = await fresh.apply(patch.decode().encode())
            assert changed == await touched(patch) and (paths is None or changed == paths.split())
            subprocess.run(["git", "apply"], input=patch, cwd=by_git.tree, check=True, capture_output=True)
            assert state(ws.tree) == state(fresh.tree) == state(by_git.tree)

    asyncio.run(main())


def test_nothing_in_the_workspace_is_run_or_followed(base, outside):
    async def main():
        async with base.workspace() as ws:
            sh(
                ws,
                f"""mkdir .git/hooks; printf '#!/bin/sh\ntouch {outside}/ran' >.git/hooks/post-index-change
                chmod +x .git/hooks/*; echo '* filter=x diff=x' | tee .gitattributes >.git/info/attributes
                for key in core.fsmonitor filter.x.clean diff.x.textconv diff.external; do
                    git config $key $PWD/.git/hooks/post-index-change
                done
                rm -r d; ln -s {outside} d; ln -s {outside}/b.py file""",
            )
            patch = await ws.patch()
            assert b"decoy" not in patch and await touched(patch) == [".gitattributes", "d", "d/b.py", "file"]

    asyncio.run(main())


def test_litter_and_what_git_cannot_hold_are_left_out(base):
    async def main():
        async with base.workspace() as ws:
            sh(
                ws,
                "mkdir d/__pycache__ e/.git; touch d/__pycache__/b.pyc e/.git/x; mkfifo pipe; ln -s a .gitmodules",
            )
            assert await ws.patch() == b"" and ws.left_out == [".gitmodules", "e/.git", "pipe"]

    asyncio.run(main())


def test_locked_and_deep_trees_are_read_and_removed(base):
    deep = "import os\nfor _ in range(2500): os.mkdir('deep'); os.chdir('deep')\nopen('file', 'w')"

    async def main():
        async with base.workspace() as ws:
            subprocess.run([sys.executable, "-c", deep], cwd=ws.tree, check=True)
            sh(ws, f"echo x >d/b.py; mkdir -p {ws.home}/a/b; chmod 0 d/b.py d {ws.home}/a .")
            assert await touched(await ws.patch()) == ["d/b.py"] and len(ws.left_out) == 1
        assert not ws.folder.exists()

    asyncio.run(main())


def test_too_large_a_change_is_refused_unread(base):
    async def main():
        async with base.workspace() as ws:
            with (ws.tree / "huge").open("wb") as file:
                file.truncate(patches.MAX_PATCH + 1)
            with pytest.raises(PatchError, match="'huge'") as caught:
                await ws.patch()
            assert caught.value.code == "too_large"

    asyncio.run(main())


def test_others_patches_apply_wholly_or_not_at_all(base, outside):
    def edit(name, old, new):
        return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n".encode()

    rename = b"diff --git a/a.py b/z.py\nsimilarity index 100%\nrename from a.py\nrename to z.py"
    escape = b"--- /dev/null\n+++ b/%b\n@@ -0,0 +1 @@\n+x\n"

    async def main():
        async with base.workspace() as ws:
            sh(ws, f"ln -s {outside} way")
            before = state(ws.tree)
            escapes = [escape % name for name in (b"../x", b".git/hooks/x", b"way/x")]
            for bad in b"prose", edit("a.py", "one", "1") + edit("d/b.py", "other", "2"), *escapes:
                with pytest.raises(PatchError, match="does not apply"):
                    await ws.apply(bad)
            assert state(ws.tree) == before and await ws.apply(b"") == []
            assert await ws.apply(rename) == await touched(rename) == ["a.py", "z.py"]
            assert await ws.apply(edit("z.py", "one", "1")) == ["z.py"]

    asyncio.run(main())


def test_put_replaces_whatever_is_in_the_way(base, outside, tmp_path):
    (tmp_path / "hidden/t").mkdir(parents=True)
    (tmp_path / "hidden/t/test.sh").write_text("real")
    (tmp_path / "hidden/t/test.sh").chmod(0o755)

    async def main():
        async with base.workspace() as ws:
            sh(
                ws,
                f"rm -r d; ln -s {outside} d; ln -s {outside}/b.py file; ln a.py twin; mkdir -p t/test.sh/x; chmod 0 t",
            )
            await ws.put(
                {"d/b.py": b"1", "file": b"2", "twin": b"3", "run/x": b"4", "sub": tmp_path / "hidden"}
            )
            await ws.put(tmp_path / "hidden")
            now = state(ws.tree)
            assert [now[name][0] for name in ("d/b.py", "file", "twin", "run/x", "a.py")] == [
                *b"1 2 3 4".split(),
                b"one\n",
            ]
            assert now["t/test.sh"] == now["sub/t/test.sh"] == (b"real", 0o100)
            for name in "../x", str(outside / "x"), ".git/config", "":
                with pytest.raises(ValueError, match="relative path"):
                    await ws.put({name: b""})

    asyncio.run(main())


def test_restore(base, outside):
    async def main():
        async with base.workspace() as ws:
            sh(
                ws,
                f"rm -r d run; ln -s {outside} d; ln -s {outside} way; echo x | tee conftest.py e/new e/b.py a.py",
            )
            await ws.restore(["d/b.py", "way/b.py", "conftest.py", "e", "run", "never/there"])
            assert await touched(await ws.patch()) == ["a.py", "way"]

    asyncio.run(main())

"""Which of the user's files a program under bubblewrap can use. All secrets here are decoys."""

import asyncio
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from onceval.workspace.sandbox import Mount, scratch
from onceval.workspace.sandbox.view import make_etc


def write(path, text="decoy", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def program(path, script):
    return write(path, f"#!/bin/sh\n{script}\n", 0o755)


@pytest.fixture
def on_path(monkeypatch):
    return lambda *folders: monkeypatch.setenv("PATH", ":".join([*map(str, folders), os.defpath]))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def readable(box, paths, **job):
    return box.says(
        ["sh", "-c", 'for p; do grep -ls decoy "$p"; done; true', "sh", *map(str, paths)], **job
    ).split()


def test_programs_in_the_home_run_but_its_secrets_are_hidden(bubblewrap, home, on_path):
    names = ".ssh/id .aws/credentials .cargo/credentials.toml .local/share/keyrings/login lib/notes notes .pyenv/sources/x"
    decoys = [write(home / name) for name in names.split()]
    program(home / "bin/own", "echo own")
    program(home / ".cargo/bin/crate", "echo crate")
    program(home / ".pyenv/shims/shim", f"exec {home}/.pyenv/versions/1/bin/real")
    program(home / ".pyenv/versions/1/bin/real", "echo shim")
    write(home / ".local/share/pipx/tool/lib/word", "linked")
    linked = program(home / ".local/share/pipx/tool/bin/tool", f"cat {home}/.local/share/pipx/tool/lib/word")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to(linked)
    on_path(home, home / "bin", home / ".cargo/bin", home / ".pyenv/shims", home / ".local/bin")
    assert bubblewrap.says("own; crate; shim; tool").split() == ["own", "crate", "shim", "linked"]
    assert readable(bubblewrap, decoys) == []
    assert bubblewrap.says("crate; shim; tool", hidden=[home]).split() == ["crate", "shim", "linked"]
    assert bubblewrap(f"touch {home}/bin/new").status


def test_a_hidden_project_keeps_its_virtual_environment(bubblewrap, tmp_path, on_path):
    project = tmp_path / "project"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    write(next(project.glob(".venv/lib/*/site-packages")) / "installed.py", "print('installed')")
    decoys = [
        write(project / name) for name in ("eval.yaml", ".onceval/ledger.db", "bin/solution", "lib/code")
    ]
    (tmp_path / "alias").symlink_to(project)
    on_path(tmp_path / "alias/.venv/bin", project, project / "bin", tmp_path)
    decoys += [tmp_path / "alias/eval.yaml"]
    assert bubblewrap.says("python -m installed", hidden=[project]) == "installed"
    assert readable(bubblewrap, decoys, hidden=[tmp_path / "alias"]) == []
    assert len(readable(bubblewrap, decoys)) == len(decoys)


def test_a_script_finds_its_interpreter_off_the_path(bubblewrap, tmp_path, on_path):
    write(tmp_path / "tools/tool", f"#!{sys.executable}\nimport msgspec; print('found')", 0o755)
    on_path(tmp_path / "tools")
    assert bubblewrap.says("tool", hidden=[Path(sys.prefix).parent]) == "found"


def test_hidden_files_and_folders_under_the_path(bubblewrap, tmp_path, on_path):
    decoys = [write(tmp_path / "tools" / name) for name in ("ledger.db", "source/fix", "shown")]
    on_path(tmp_path / "tools")
    assert readable(bubblewrap, decoys, hidden=[decoys[0], decoys[1].parent]) == [str(decoys[2])]
    assert readable(bubblewrap, decoys, options={"mounts": ["tools"]}, hidden=[tmp_path / "tools"]) == []


def test_the_system_shows_nothing_private(bubblewrap, monkeypatch, tmp_path):
    monkeypatch.setenv("DECOY_KEY", "decoy")
    assert not {"shadow", "ssh", "environment"} & set(bubblewrap.says("ls /etc").split())
    assert bubblewrap.says("[ ! -e /run ] && id -un && grep CapEff /proc/self/status").split() == [
        "agent",
        "CapEff:",
        "0" * 16,
    ]
    assert "decoy" not in bubblewrap.says(
        "cat /proc/1/environ /proc/1/cmdline; true", hidden=[tmp_path / "decoy"]
    )
    assert bubblewrap.says("for place in / /usr /etc /dev; do [ ! -w $place ] || echo $place; done") == ""


def test_only_listed_and_public_settings_are_copied(tmp_path):
    write(tmp_path / "pip.conf")
    write(tmp_path / "ssl/certs/key.pem", mode=0o600)
    write(tmp_path / "ssl/certs/public.pem")
    names = {path.name for path in make_etc(tmp_path).rglob("*")}
    assert "public.pem" in names and not {"pip.conf", "key.pem"} & names


def test_node_starts_under_a_small_memory_limit(bubblewrap):
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    assert bubblewrap.says(["node", "-e", "setTimeout(console.log, 200, 'up')"], {"memory": "256MB"}) == "up"


def test_memory_adds_up_over_processes_but_shared_pages_count_once(bubblewrap):
    shared = "import os, time; data = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.4)"
    apart = "import os, time; os.fork(); os.fork(); data = b'x' * (40 << 20); time.sleep(30)"
    assert bubblewrap(["python", "-c", shared], {"memory": "128MB"}).error == ""
    assert bubblewrap(["python", "-c", apart], {"memory": "128MB"}).error == "memory_limit"


def test_multiprocessing_and_terminals_work(bubblewrap):
    script = "import multiprocessing, os; os.openpty(); print(multiprocessing.Pool(2).map(abs, [-1]))"
    assert bubblewrap.says(["python", "-c", script]) == "[1]"


def test_a_path_is_hidden_though_it_was_made_after_the_first_job(bubblewrap, tmp_path, on_path):
    (tmp_path / "tools").mkdir()
    on_path(tmp_path / "tools")
    sandbox, ledger = bubblewrap.sandbox(), tmp_path / "tools/cache/ledger"
    job = bubblewrap.job(["cat", str(ledger)], hidden=[ledger.parent])

    async def main():
        async with scratch() as room:
            await sandbox.run(replace(job, workspace=room))
            write(ledger)
            raw = await sandbox.run(replace(job, workspace=room))
            assert (raw.status, raw.error, raw.body) == (1, "", b"")

    asyncio.run(main())


def test_a_mount_may_lie_over_a_hidden_folder(bubblewrap, tmp_path, on_path):
    write(tmp_path / "tools/source/fix")
    (tmp_path / "out").mkdir()
    on_path(tmp_path / "tools")
    mounts = [Mount(tmp_path / "out", str(tmp_path / "tools"), writable=True)]
    bubblewrap.says(f"touch {tmp_path}/tools/new", mounts=mounts, hidden=[tmp_path / "tools/source"])
    assert (tmp_path / "out/new").exists()

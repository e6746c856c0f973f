import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onceval.core.errors import Mistake
from onceval.workspace.repository import Bases, ImageFolder
from onceval.workspace.sandbox import Image, Mount, listener
from onceval.workspace.sandbox.program import NotStarted

pytestmark = pytest.mark.slow


@pytest.fixture
def built(podman, tmp_path):
    (context := tmp_path / "environment").mkdir()
    (context / "app.txt").write_text("old\n")
    (context / "Dockerfile").write_text(
        f"FROM {podman.image.name}\nWORKDIR /app\nCOPY app.txt .\nRUN echo built >made\nENV FROM_IMAGE=yes\nUSER 7\n"
    )
    yield (image := Image(dockerfile=context / "Dockerfile"))
    subprocess.run(["podman", "rmi", "--force", f"localhost/onceval:{image.identity}"], capture_output=True)


def test_an_images_working_directory_is_a_base(podman, built, tmp_path):
    async def main():
        sandbox = podman.sandbox()
        await sandbox.preflight(built, serve=True)
        base = await Bases(tmp_path / "cache").get(ImageFolder(built), sandbox=sandbox)
        assert set(base.files) == {"app.txt", "made"}
        async with base.workspace() as ws:
            raw = await sandbox.run(podman.job("echo $PWD $FROM_IMAGE >app.txt", workspace=ws, image=built))
            assert not raw.status and b"-old\n+/app yes\n" in await ws.patch()

        moved = Image(dockerfile=shutil.copytree(built.dockerfile.parent, tmp_path / "moved") / "Dockerfile")
        assert await podman.sandbox().identify(moved) == await sandbox.identify(built)
        (tmp_path / "moved/app.txt").write_text("new\n")
        assert Image(dockerfile=moved.dockerfile).identity != built.identity

    asyncio.run(main())


def test_a_failed_build_is_a_mistake(podman, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {podman.image.name}\nCOPY absent /\n")
    with pytest.raises(Mistake, match=r"(?s)podman build.*absent"):
        asyncio.run(podman.sandbox().preflight(Image(dockerfile=tmp_path / "Dockerfile")))


def test_the_images_python_makes_the_relays_socket_when_we_may_not(podman, monkeypatch, tmp_path):
    def refuse(pid, folder):
        raise NotStarted("Permission denied")

    async def serve(socket):
        client, _ = await asyncio.get_running_loop().sock_accept(socket)
        with client:
            client.send(b"served")

    monkeypatch.setattr(listener, "beside", refuse)
    with pytest.raises(Mistake, match="an image with python3"):
        asyncio.run(podman.sandbox().preflight(podman.image, serve=True))
    python = tmp_path / "python3"
    python.write_text(f'#!/bin/sh\nexec {os.path.realpath(sys.executable)} "$@"\n')
    python.chmod(0o755)
    mounts = [Mount(python, "/bin/python3"), *(Mount(Path(path), path) for path in (sys.base_prefix, "/lib"))]
    script = "URL={relay}; cat </dev/tcp/127.0.0.1/${URL##*:}"
    assert podman.says(script, serve=serve, mounts=mounts) == "served"

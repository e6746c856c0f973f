"""What every kind of sandbox does, and what the sealed ones prevent."""

import asyncio
import os
import socket
import subprocess
import sys
import uuid

import msgspec
import psutil
import pytest
from harness import alive, wait_until

from onceval.core.errors import Mistake
from onceval.workspace.sandbox import HOME, WORKDIR, Image, Job, Mount, SandboxOptions, create, read, scratch


def nap():
    """A length of sleep by which a test knows its own processes."""
    return f"600.{uuid.uuid4().int % 10**12}"


def sleepers(length):
    return [
        p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", length] and alive(p)
    ]


def test_input_output_and_status(box):
    raw = box("cat; echo no >&2; exit 3", stdin=b"++\n\0\xff" * 100_000)
    assert (raw.status, raw.error, raw.meta) == (3, "", {"stderr": "no\n"})
    assert raw.body == b"++\n\0\xff" * 100_000


def test_arguments_and_variables_arrive_as_they_are(box):
    odd = 'it\'s "$HOME" `id` \\n\n\n é {relay} *'
    assert box(["bash", "-c", 'printf %s "$0$ODD"', odd], env={"ODD": odd}).body.decode() == odd * 2


def test_the_environment_is_an_allow_list(box, monkeypatch):
    monkeypatch.setenv("DECOY_KEY", "decoy")
    monkeypatch.setenv("WANTED", "passed")
    seen = box.says("env", {"env": ["WANTED", "UNSET"]})
    assert "WANTED=passed" in seen and "decoy" not in seen and "UNSET" not in seen
    assert box.says("echo $A $B", {"env": {"A": 1, "B": "x"}}, env={"B": "y"}) == "1 y"


def test_a_missing_program_is_told_from_status_127(box):
    assert box(["no-such-program"]).error == "spawn"
    assert (box("exit 127").status, box("exit 127").error) == (127, "")


def test_a_timeout_keeps_the_output_and_leaves_no_process(box):
    length = nap()
    raw = box(f"echo so far; sleep {length} & wait", timeout=1)
    assert (raw.error, raw.body) == ("timeout", b"so far\n")
    wait_until(lambda: not sleepers(length))


@pytest.mark.parametrize("redirect", ["", ">&2"])
def test_output_is_capped(box, redirect):
    seen = []
    raw = box(f"yes {redirect}", {"output": "100KB"}, on_output=lambda stream, data: seen.append(data))
    assert (raw.error, len(b"".join(seen))) == ("output_limit", 102_400)


def test_output_is_told_as_it_arrives(box, tmp_path):
    seen = {}

    def heard(stream, data):
        seen[stream] = data
        if len(seen) == 2:
            (tmp_path / "go").touch()

    script = "echo out; echo err >&2; until [ -e /signs/go ]; do sleep 0.01; done"
    box.says(script, on_output=heard, mounts=[Mount(tmp_path, "/signs")])
    assert seen == {"stdout": b"out\n", "stderr": b"err\n"}


def test_a_fault_in_a_callback_is_raised(box):
    async def serve(listener):
        raise KeyError

    with pytest.raises(ZeroDivisionError):
        box("echo; sleep 600", on_output=lambda stream, data: 1 / 0)
    with pytest.raises(KeyError):
        box("sleep 600", serve=serve)


def test_the_relay_is_reached_with_the_network_off(box):
    async def answer(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def serve(listener):
        async with await asyncio.start_server(answer, sock=listener) as server:
            await server.serve_forever()

    script = ["bash", "-c", 'exec 3<>/dev/tcp/127.0.0.1/${0##*:}; echo "$URL" >&3; cat <&3', "{relay}"]
    first, second = (box.says(script, env={"URL": "{relay}/v1"}, serve=serve) for _ in range(2))
    assert first.startswith("HTTP://127.0.0.1:") and first.endswith("/V1")
    assert first == second or box.kind == "none"
    if box.kind == "bubblewrap":
        assert box.says(script, {"network": True}, env={"URL": "shared"}, serve=serve) == "SHARED"


def test_a_room_is_private_and_always_at_one_path(sealed):
    async def main():
        async with scratch() as room:
            script = "echo $PWD $HOME; ls -A . ~ /tmp; echo 1 >a; echo 2 >~/b; echo 3 >/tmp/c"
            raw = await sealed.sandbox().run(sealed.job(script, workspace=room))
            assert raw.body.decode().startswith(f"{WORKDIR} {HOME}\n")
            assert (read(room.tree, "a"), read(room.home, "b"), read(room.tmp, "c")) == (
                b"1\n",
                b"2\n",
                b"3\n",
            )
            assert (
                sealed.kind == "podman"
                or not (await sealed.sandbox().run(sealed.job(f"[ ! -e {room.folder} ]"))).status
            )
        assert not room.folder.exists()

    asyncio.run(main())
    assert sealed.says("pwd; [ ! -e a -a ! -e ~/b -a ! -e /tmp/c ]", workdir="/app") == "/app"


def test_mounts(sealed, tmp_path):
    for name in "tests", "logs", "odd, name", "odd, name/answers":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    mounts = [Mount(tmp_path / "tests", "/tests"), Mount(tmp_path / "logs", "/logs/verifier", writable=True)]
    hidden = [tmp_path, tmp_path / "odd, name/answers"]
    script = "cat /tests/file /data/file >/logs/verifier/out; ! touch /tests/x && ! touch /data/x && ls /data/answers"
    assert sealed.says(script, {"mounts": ["odd, name:/data"]}, mounts=mounts, hidden=hidden) == ""
    assert read(tmp_path / "logs", "out") == b"testsodd, name"


def test_the_sandboxes_own_failure_is_told_apart(sealed, tmp_path):
    raw = sealed("true", mounts=[Mount(tmp_path / "absent", "/absent")])
    assert raw.error == "sandbox" and "absent" in raw.meta["stderr"]


def test_the_network_is_off_unless_asked_for(sealed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "refused" in sealed(script).meta["stderr"]
        if sealed.kind == "bubblewrap":
            sealed.says(script, {"network": True})


def test_a_daemon_is_dead_when_the_job_returns(sealed):
    length = nap()
    sealed.says(f"setsid sleep {length} & sleep 0.1")
    assert not sleepers(length)


def test_cancelling_leaves_no_process(sealed):
    length = nap()

    async def main():
        running = asyncio.create_task(sealed.sandbox().run(sealed.job(f"setsid sleep {length} & wait")))
        await asyncio.to_thread(wait_until, lambda: sleepers(length))
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled() and not sleepers(length)

    asyncio.run(main())


@pytest.mark.parametrize("with_children", [False, True])
def test_nothing_survives_a_killed_engine(box, tmp_path, with_children):
    if with_children and box.kind == "none":
        pytest.skip("without a sandbox, only a living child can clean up")
    length, temporary = nap(), tmp_path / "temporary"
    temporary.mkdir()
    script = f"""
import asyncio, pathlib, sys
from onceval.workspace.sandbox import *
sandbox = create(SandboxOptions(**{box.options!r}), pathlib.Path())
asyncio.run(sandbox.run(Job(["sh", "-c", sys.argv[1]], image={box.image!r})))
"""
    daemon = f"{'' if box.kind == 'none' else 'setsid'} sleep {length} & wait"
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", script, daemon], env=env) as engine:
        try:
            wait_until(lambda: sleepers(length))
            doomed = [psutil.Process(engine.pid)]
            doomed += doomed[0].children() * with_children
            for process in doomed:
                process.suspend()
            for process in reversed(doomed):
                process.kill()
        finally:
            engine.kill()
    wait_until(lambda: not sleepers(length))
    if box.image:
        listing = ["podman", "ps", "--all", "--quiet", "--filter", f"ancestor={box.image.name}"]
        wait_until(lambda: not subprocess.check_output(listing))
    assert list(temporary.iterdir())
    subprocess.run([sys.executable, "-c", script, "true"], env=env, check=True)
    assert not list(temporary.iterdir())


def test_a_kill_from_outside_is_not_blamed_on_the_program(sealed):
    def kill(stream, data):
        if sealed.image:
            listing = ["podman", "ps", "--quiet", "--filter", f"ancestor={sealed.image.name}"]
            subprocess.run(["podman", "kill", *subprocess.check_output(listing).split()], capture_output=True)
        else:
            next(p for p in psutil.Process().children() if p.name() == "bwrap" and alive(p)).kill()

    assert sealed("echo; sleep 600", on_output=kill).error == "killed"
    raw = sealed("kill -9 $$")
    assert (raw.status, raw.error) == (137, "")


def test_memory_is_capped(sealed):
    # tail keeps a line in memory until it ends.
    assert (
        sealed("{ head -c 300000000 /dev/zero; sleep 5; } | tail", {"memory": "64MB"}).error == "memory_limit"
    )


def test_processes_are_capped(sealed):
    raw = sealed(["sh", "-c", f"for n in {'x ' * 60}; do sleep 5 & done; wait"], {"processes": 30})
    assert raw.error == "process_limit" or "fork" in raw.meta["stderr"]


def test_read_follows_no_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").write_text("text")
    (tmp_path / "link").symlink_to("real/file")
    (tmp_path / "way").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    assert read(tmp_path, "real/file") == b"text"
    for name in "link", "way/file", "pipe", "real", "absent", "real/../real/file":
        assert read(tmp_path, name) is None
    assert read(tmp_path, "real/file", limit=3) is None


@pytest.mark.parametrize(
    ("options", "image", "fix"),
    [
        ({"kind": "bubblewrap"}, None, "apt install bubblewrap"),
        ({"kind": "podman"}, Image("any"), "podman was not found"),
        ({"kind": "docker"}, None, "needs an `image`"),
        ({}, Image("any"), "Install Podman or Docker"),
        ({"kind": "none"}, Image("any"), "needs a container"),
        ({"kind": "none", "mounts": ["absent"]}, None, "absent was not found"),
    ],
)
def test_preflight_says_what_to_do(tmp_path, monkeypatch, options, image, fix):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Mistake, match=fix):
        asyncio.run(create(SandboxOptions(**options), tmp_path).preflight(image))


def test_an_unusable_bubblewrap_fails_preflight(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    sandbox = create(SandboxOptions(kind="bubblewrap"), tmp_path)
    with pytest.raises(Mistake, match=r"(?s)uid map.*user namespaces"):
        asyncio.run(sandbox.preflight())
    assert asyncio.run(sandbox.run(Job(["true"]))).error == "sandbox"


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "chroot"},
        {"memory": 512},
        {"memory": "lots"},
        {"output": 0},
        {"processes": 0},
        {"env": ["A=1"]},
        {"mounts": ["data:relative"]},
        {"mounts": ["data:/data:rw"]},
        {"kind": "bubblewrap", "engine_args": ["--gpus=all"]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(options, SandboxOptions)


def test_a_setting_is_part_of_the_identity_and_a_key_is_not():
    def identity(**env):
        return SandboxOptions(env=env).identity

    assert identity(MODE="fast") != identity(MODE="slow")
    assert identity(MY_API_KEY="one") == identity(MY_API_KEY="two")

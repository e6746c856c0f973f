"""A listening socket on a sandbox's own loopback.

A socket stays in the network namespace where it was made. So a helper makes one in there and hands it out,
and the engine then accepts the program's connections itself, with nothing in between.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from onceval.workspace.sandbox.program import START_LIMIT, NotStarted

PORT = 18471  # below the range that the kernel gives to clients

# It takes the power to join from the user namespace that owns the network; root has it already.
_JOIN = """
import ctypes, fcntl, os, sys
setns = ctypes.CDLL(None, use_errno=True).setns
network = os.open(sys.argv[2], os.O_RDONLY)
setns(fcntl.ioctl(network, 0xB701), 0)  # NS_GET_USERNS
if setns(network, 0):
    sys.exit(os.strerror(ctypes.get_errno()))
"""
HAND_OUT = f"""
import array, os, socket, sys
listener, door = socket.socket(), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind(("127.0.0.1", {PORT}))
listener.listen(128)
os.chdir(sys.argv[1])
door.sendmsg([b"+"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener.fileno()]))], 0, "door")
"""


def on_host() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    return listener


def beside(pid: int, folder: Path) -> socket.socket:
    """On the loopback of another process."""
    script = [sys.executable, "-I", "-S", "-c", _JOIN + HAND_OUT]
    return receive([*script, str(folder), f"/proc/{pid}/ns/net"], folder)


def receive(helper: Sequence[str], folder: Path) -> socket.socket:
    """Runs a helper that hands a socket to the door in `folder`."""
    place = os.open(folder, os.O_RDONLY)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as door:
            door.bind(f"/proc/self/fd/{place}/door")  # the whole path may be too long for an address
            door.setblocking(False)
            done = subprocess.run(helper, input=b"", capture_output=True, timeout=START_LIMIT)
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            listener = socket.socket(fileno=socket.recv_fds(door, 1, 1)[1][0])
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotStarted(f"the model relay cannot listen in the sandbox: {error}") from None
    finally:
        os.close(place)
        (folder / "door").unlink(missing_ok=True)
    listener.set_inheritable(False)
    listener.setblocking(False)
    return listener

"""The real command, killed with every process at each step of a batch."""

import signal
import time
from contextlib import suppress

import psutil
import pytest
from harness import family, kill_all, sums, wait_until


def killed_at(project, vendor, step, mishap="stall"):
    vendor.stalled.clear()
    vendor.mishaps[step] = [None] * (step == "list") + [mishap]  # the first listing is the preflight's
    run = project.start("run")
    assert vendor.stalled.wait(120)
    kill_all(run)
    vendor.heal()


def measured(project):
    """Runs to the end. Gives the seconds, and the most memory that its processes held, in MB."""
    start, peak, run = time.monotonic(), 0, project.start("run")
    while run.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_info().rss for process in family(run)))
        time.sleep(0.05)
    assert run.returncode == 0, run.communicate()
    return round(time.monotonic() - start, 1), peak >> 20


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_killed_at_every_step(project, vendor, write, name, count):
    # Anthropic's upload is its create call, which must not fit in the sockets' buffers to be cut short.
    padding = "x" * (12_000_000 // count if name == "anthropic" else 0)
    write(name, count, {"poll": 0.2}, prompt="{{ input }} " + padding)
    vendor.keep_log = False
    killed_at(project, vendor, *(("upload",) if name == "openai" else ("create", "unread")))
    assert vendor.sizes == []
    for step in ("create", "list", "poll", "download"):
        killed_at(project, vendor, step)
    assert project.counts("status") == {"pending": count}
    if count > 1000:  # and while the results are being stored
        run, size = project.start("run"), project.ledger.stat().st_size
        wait_until(lambda: project.ledger.stat().st_size > size + 1_000_000 or run.poll() is not None, 120)
        kill_all(run)
    print(name, "seconds and MB of the last run:", measured(project))
    assert project.counts("status") == {"passed": count}
    assert (vendor.sizes, vendor.bill().billed, vendor.bill().repeated) == ([count], count, 0)
    assert project.json("doctor")["ok"]


@pytest.mark.slow
def test_ten_thousand_undisturbed(project, vendor, write, name):
    write(name, 10_000, {"poll": 0.2})
    print(name, "seconds and MB:", measured(project))
    assert (vendor.sizes, project.counts("status")) == ([10_000], {"passed": 10_000})


def test_killed_while_a_background_response_runs(project, vendor, write):
    write("openai", 3, {"delivery": "background", "api": "responses"}, concurrency=1)
    killed_at(project, vendor, "retrieve")
    assert (project.counts("run"), vendor.bill().billed) == ({"passed": 3}, 3)


def test_killed_during_stored_completions(project, vendor, write):
    write("openai", 3, {"delivery": "direct", "store": True}, concurrency=3)
    vendor.hold()
    run = project.start("run")
    vendor.wait_for(lambda bill: bill.billed == 3)
    kill_all(run)
    assert (project.counts("run"), vendor.bill().billed) == ({"passed": 3}, 3)


def test_ctrl_c_leaves_at_once(project, vendor, write):
    vendor.office.held = True
    write("openai", sums(5), {"poll": "1h"})
    run = project.start("run")
    next(line for line in run.stderr if "safe to leave" in line)
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130
    assert project.counts("status") == {"pending": 5}

from collections import Counter

import pytest
from proof.effort import effort
from proof.simulation import flows
from proof.simulation.story import WAYS, tell

PARTS = 2
HISTORIES = effort(400, 10_000)


@pytest.mark.parametrize("part", range(PARTS))
def test_the_promises_hold_in_random_histories(tmp_path, part):
    seen = Counter()
    for seed in range(part, HISTORIES, PARTS):
        seen += tell(tmp_path, seed)[0]
    print(dict(sorted(seen.items())))
    # Or the histories prove less than they seem to.
    for how in ("kill", "power"):
        for point in ("before commit", "after commit", "before send", "after send", "before reply"):
            assert seen[f"{how} {point}"]
    assert all(seen[what] for what in ("rivals", "redo", "regrade", "lose", "timeout", "429", "in_doubt"))
    assert all(seen[what] for what in (*WAYS, "expired", "missing", "replayed"))
    for step in ("poll", "download", *effort((), ("upload", "create", "list", "retrieve", "search"))):
        assert any(seen[f"{how} {when} {step}"] for how in ("kill", "power") for when in ("before", "after"))


def test_a_seed_fixes_the_history(tmp_path):
    (tmp_path / "again").mkdir()
    for seed in range(15):
        assert tell(tmp_path, seed) == tell(tmp_path / "again", seed)


def test_no_manual_step_runs_twice_in_random_histories(tmp_path):
    seen = Counter()
    for seed in range(effort(80, 1_500)):
        seen += flows.tell(tmp_path, seed)[0]
    print(dict(sorted(seen.items())))
    assert all(seen[what] for what in ("terminal", "proven_not_dispatched", "safely_resumable", "resolved"))
    assert all(seen[f"{how} {when} journal"] for how in ("kill", "power") for when in ("before", "after"))

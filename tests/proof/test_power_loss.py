"""A kill leaves unsynced writes in the kernel's cache. Here they are discarded."""

from contextlib import closing

import pytest
from proof.effort import effort
from proof.simulation.machine import Machine
from proof.simulation.story import Story, batched_as

from onceval.core.identity import dispatch_id
from onceval.ledger.reader import Ledger


def intents_after_power_cut(machine, folder):
    for path in machine.ledger_files:
        (folder / path.name).write_bytes(machine.disk.after_power_cut(path))
    (folder / "ledger.db-shm").unlink(missing_ok=True)
    with closing(Ledger(folder / "ledger.db")) as ledger:
        calls = [(history.id, *each) for history in ledger.histories() for each in history.calls.items()]
    return {
        name
        for trial, slot, call in calls
        for attempt in call.attempts
        for name in (dispatch_id(trial, slot, attempt.intent.attempt), *batched_as(call))
    }


def requests_ahead_of_their_intents(folder, seed):
    (project := folder / str(seed)).mkdir()
    (cut := project / "cut").mkdir()
    sent, early = [], []

    def on_request(dispatch):
        sent.append(dispatch)
        if dispatch not in intents_after_power_cut(machine, cut):
            early.append(dispatch)

    with Machine(project, seed) as machine:
        machine.biller.on_request = on_request
        story = Story(machine)
        story.check = lambda: None
        story.rows = 9
        story.save()
        story.run()
        story.conclude()
    assert sent or story.stats["in_doubt"]  # a crash can leave a whole batch unsent, and in doubt
    return early


@pytest.mark.parametrize("seed", range(effort(25, 500)))
def test_no_request_leaves_before_its_intent_is_on_disk(tmp_path, seed):
    assert requests_ahead_of_their_intents(tmp_path, seed) == []

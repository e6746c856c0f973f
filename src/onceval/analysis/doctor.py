"""Verifies an experiment, and the ledger around it, from the stored bytes alone. It changes nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onceval.analysis.evidence import Evidence
from onceval.core.errors import Damage
from onceval.core.history import History
from onceval.core.identity import identify
from onceval.core.plan import experiment_id
from onceval.core.records import TARGET
from onceval.core.results import RESULTS
from onceval.ledger.chains import audit_chains
from onceval.ledger.home import Home
from onceval.ledger.reader import Experiment, Ledger

TALLIES = (
    "intents",
    "terminals",
    "receipts",
    "judge_intents",
    "recoveries",
    "harness_failures",
    "ambiguous_dispatches",
)


class Doctor:
    def __init__(self, home: Home, name: str) -> None:
        self._home, self._name = home, name
        self._faults: list[dict[str, Any]] = []
        self._tallies = Counter(dict.fromkeys(TALLIES, 0))
        self._counts = Counter[str](dict.fromkeys(RESULTS, 0))
        self._experiment: Experiment | None = None
        self._seal: str | None = None

    def _fault(self, check: str, message: str, **trial: Any) -> None:
        self._faults.append({"check": check, "message": message, **trial})

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        """Damage that ends one check does not end the others."""
        try:
            yield
        except Damage as damage:
            self._fault(check, str(damage))

    def examine(self, ledger: Ledger, experiment: Experiment | None, live: bool, seal: str | None) -> None:
        self._experiment = experiment
        with self.checking("database"):
            for fault in ledger.db.faults():
                self._fault("database", fault)
        for fault in ledger.faults:
            self._fault("notes", fault)
        dropped: dict[int, str] = {}
        with self.checking("chains"):
            audit = audit_chains(ledger)
            dropped = audit.trials
            for fault in audit.faults:
                self._fault("chains", fault)
        with self.checking("objects"):
            for name in ledger.object_names():
                with self.checking("objects"):
                    ledger.object(name)
        if experiment:
            with self.checking("plan"):
                self._trials(Evidence(self._home, ledger, experiment, live))
            with self.checking("seal"):
                self._seals(ledger, experiment)
        with self.checking("other trials"):
            for history in ledger.histories(outside=experiment):
                if damage := history.damage or dropped.get(history.number):
                    self._fault("other trials", damage, trial=history.id.hex())
        with self.checking("index"):
            self._indexes(ledger)
        if seal is not None:
            self._given_seal(ledger, seal.strip().lower())

    def _trials(self, evidence: Evidence) -> None:
        experiment, ledger = evidence.experiment, evidence.ledger
        if experiment_id(experiment.design, experiment.plan.draws) != experiment.id:
            self._fault("plan", "the plan does not hash to the experiment's id")
        filed = ledger.planned_ids(experiment)
        for trial, row, history in evidence.trials():
            self._counts[row.result] += 1
            self._tally(history, evidence.live)
            misfiled = next(filed, None) != trial.id and "the ledger lists another trial in its place"
            if damage := history.damage or misfiled:
                place = {"target": experiment.labels[trial.slot.arm], "sample": trial.slot.case.id}
                self._fault("trials", damage, trial=trial.id.hex(), **place)
        settled, planned = ledger.settled(experiment), experiment.design.trials
        if settled > planned or (experiment.seal and settled < planned):
            self._fault("derived", f"{settled:,} results are stored for {planned:,} trials")

    def _tally(self, history: History, live: bool) -> None:
        tallies = self._tallies
        tallies["receipts"] += sum(map(len, history.scores.values()))
        for slot, call in history.calls.items():
            tallies["intents" if slot == TARGET else "judge_intents"] += len(call.attempts)
            tallies["recoveries"] += sum(attempt.recoveries for attempt in call.attempts)
            if call.terminal:
                tallies["terminals"] += slot == TARGET
                tallies["harness_failures"] += call.terminal.ending == "in_doubt"
            elif call.attempts and not live:
                last = call.attempts[-1]
                tallies["ambiguous_dispatches"] += last.failure.doubt if last.failure else not last.outcome

    def _seals(self, ledger: Ledger, experiment: Experiment) -> None:
        for seq, seal in experiment.seals:
            if ledger.seal(experiment, seal.counts, before=seq) != seal.digest:
                self._fault("seal", f"the evidence no longer matches the seal {seal.digest}")
        if experiment.seal and not self._faults and experiment.seal.counts != self._counts:
            self._fault("seal", "the results do not match the sealed counts")

    def _indexes(self, ledger: Ledger) -> None:
        indexes = self._home.indexes(self._name)
        lost = ledger.lacks(indexes)
        for index in indexes:
            about, experiment = (
                f"the index of {index.experiment[:12]}",
                ledger.experiments.get(index.experiment),
            )
            if index in lost:
                self._fault("index", f"the ledger is gone, or behind {about}")
            elif ledger.holds(index.head):
                if not experiment:
                    self._fault("index", f"{about} names a plan that the ledger lacks")
                elif (index.design, index.draws) != (
                    identify(experiment.design).hex(),
                    experiment.plan.draws,
                ):
                    self._fault("index", f"{about} does not match its plan")
                elif (index.seal, index.counts) not in [
                    (None, None),
                    *((s.digest, s.counts) for _, s in experiment.seals),
                ]:
                    self._fault("index", f"{about} has a seal or counts that the ledger never made")

    def _given_seal(self, ledger: Ledger, given: str) -> None:
        """It may be an earlier seal of the experiment, but the evidence under it must be unchanged."""
        seals = [seal.digest for _, seal in (self._experiment.seals if self._experiment else [])]
        if not any(digest.startswith(given) for digest in seals):
            others = [
                e.id
                for e in ledger.experiments.values()
                if any(s.digest.startswith(given) for _, s in e.seals)
            ]
            hint = f"; it is a seal of experiment {others[0][:12]}" if others else ""
            self._fault("seal", f"this experiment has no seal {given}{hint}")
        self._seal = "mismatch" if self._faults else "current" if seals[-1].startswith(given) else "earlier"

    @property
    def findings(self) -> dict[str, Any]:
        return {
            "ok": not self._faults,
            "experiment": self._experiment.id if self._experiment else None,
            "seal": self._experiment.seal.digest if self._experiment and self._experiment.seal else None,
            "given_seal": self._seal,
            "counts": dict(self._counts),
            "tallies": dict(self._tallies),
            "trials_affected": list(
                dict.fromkeys(fault["trial"] for fault in self._faults if "trial" in fault)
            ),
            "faults": self._faults,
        }

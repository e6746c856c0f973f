"""For `regrade`: an experiment's own trials, with the graders and expected values of today."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from onceval.core.fields import lookup
from onceval.core.plan import decode_page
from onceval.ledger.reader import Experiment, Ledger
from onceval.spec.datasets import dataset_files
from onceval.spec.evalfile import Eval
from onceval.spec.planner import Draft, Planner


def redraft(evaluation: Eval, ledger: Ledger, experiment: Experiment) -> Draft:
    planner, design = Planner(evaluation), experiment.design
    files = dataset_files(evaluation.dataset, evaluation.project.folder) if evaluation.dataset else []
    if all(file.exists() for file in files):  # the ledger has the samples as they were
        for where, sample in planner.samples():
            planner.scratch.put(planner.sample_id(where, sample), msgspec.json.encode([where, sample]))

    def cases() -> Iterator[bytes]:
        for page in ledger.pages(design):
            for case in decode_page(page):
                where = f"sample {case.id}"
                if stored := planner.scratch.get(case.id):
                    place, sample = msgspec.json.decode(stored)
                    # A new question's expected value says nothing of the answer to the old one.
                    if sample == case.sample or all(
                        _field(sample, c) == _field(case.sample, c) for c in planner.shown
                    ):
                        where, case.sample = place, sample
                case.checks = planner.checks(where, case.sample)
                yield planner.encode(case)

    return planner.bind(cases(), design.arms, design.repeats)


def _field(sample: dict[str, Any], column: str) -> Any:
    with suppress(KeyError):
        return lookup(sample, column)
    return None

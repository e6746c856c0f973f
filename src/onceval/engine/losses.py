"""Which trials may have run in a ledger that was lost, cut or rolled back."""

from collections.abc import Iterable
from functools import cache

from onceval.core.identity import identify
from onceval.core.notes import Index
from onceval.core.plan import Design, Slot, slots
from onceval.ledger.reader import Ledger


class Losses:
    def __init__(self, ledger: Ledger, name: str, unobserved: Iterable[Index] = (), now: float = 0) -> None:
        observed = [(loss.index, loss.at) for loss in ledger.losses if loss.index.name == name]
        self._all = [
            (index, at, max(draw for draw, _ in index.draws))
            for index, at in observed + [(i, now) for i in unobserved]
        ]
        self._ledger = ledger
        self._name = name
        self._trials = cache(self._trials_of)

    def __bool__(self) -> bool:
        return bool(self._all)

    def _trials_of(self, design: str) -> set[tuple[bytes, int]] | None:
        """Known only if the ledger holds the same design, again or still."""
        for experiment in self._ledger.of(self._name):
            if identify(experiment.design).hex() == design:
                pages = slots(experiment.design, self._ledger.pages(experiment.design))
                return {(slot.key, slot.repeat) for page in pages for slot in page}
        return None

    def _covering(self, design: Design, slot: Slot) -> Iterable[tuple[Index, float, int]]:
        for index, at, top in self._all:
            trials = self._trials(index.design)
            if (
                design.arms[slot.arm].target in index.targets
                if trials is None
                else (slot.key, slot.repeat) in trials
            ):
                yield index, at, top

    def top_draw(self, design: Design, slot: Slot) -> int | None:
        return max((top for _, _, top in self._covering(design, slot)), default=None)

    def when(self, design: Design, slot: Slot, draw: int, grader: str | None = None) -> float | None:
        """The time of the last loss that may have held this trial, or this grader's calls for it."""
        covering = self._covering(design, slot)
        return max(
            (at for index, at, top in covering if draw <= top and _may_hold(index, grader)),
            default=None,
        )

    def draws_of(self, design: Design) -> list[Index]:
        digest = identify(design).hex()
        same = (index for index, _, _ in self._all if index.design == digest)
        return [index for index in same if sum(count for _, count in index.draws) == design.trials]


def _may_hold(index: Index, grader: str | None) -> bool:
    """Graders that rows bring have no fingerprint in an index, so any may be among them."""
    return grader in (None, *index.graders) or "" in index.graders

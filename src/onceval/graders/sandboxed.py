"""What the graders that run untrusted code have in common."""

from typing import Any

from onceval.core.dispatch import Bundle, Raw, Sender
from onceval.core.options import Project
from onceval.graders.base import Grader, Ungradable, Verdict, verdict
from onceval.workspace.tasks import Site, was_killed


class Sandboxed(Grader):
    def __init__(self, options: Any, project: Project) -> None:
        super().__init__(options, project)
        self.site = site = Site(project)
        self.network: bool = site.settings.network if options.network is None else options.network
        self.identity["sandbox"] = site.settings.identity | {"network": self.network}
        self.senders = [_Readiness(site, self.network)]

    def cut_short(self, raw: Raw, timeout: float) -> Verdict | None:
        """A limit that the code passed fails it. Raises Ungradable for a fault that is not the code's."""
        if raw.error in ("sandbox", "spawn"):
            raise Ungradable(f"the tests could not start: {raw.meta.get('stderr', '').strip()}")
        if was_killed(raw):
            raise Ungradable("the tests were killed from outside")
        if raw.error == "timeout":
            return verdict(False, f"timeout: the tests ran for over {timeout:g} s")
        return verdict(False, f"{raw.error}: the tests passed the sandbox's limit") if raw.error else None


class _Readiness(Sender):
    """Is sent nothing. It takes part in preflight, so that no answer is bought that could not be graded."""

    endpoint = "sandbox"
    retry_safe = True

    def __init__(self, site: Site, network: bool) -> None:
        self._site, self._network = site, network

    async def preflight(self) -> None:
        await self._site.preflight(self._network)

    def worst_case(self, request: Any) -> float:
        return 0.0

    def read(self, raw: Raw, at: float) -> Bundle:
        return Bundle()


def last_lines(raw: Raw, count: int = 12) -> str:
    """Whole lines, since half a secret would escape masking."""
    lines = (raw.body[-20_000:].decode(errors="replace").splitlines()[len(raw.body) > 20_000 :])[-count:]
    lines += raw.meta.get("stderr", "").splitlines()[-count:]
    return "\n".join(line for line in lines if line.strip() and len(line) <= 500)

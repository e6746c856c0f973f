"""OpenAI's stored chat completions: the one direct call that can be found by a key chosen beforehand."""

import asyncio

from onceval.core.dispatch import Raw
from onceval.core.line import Line
from onceval.providers.delivery.outcomes import STORED, reply
from onceval.providers.delivery.service import Service, Unanswered, closed, stoppable
from onceval.providers.wire import Json

SEARCH = 0.5  # times `poll`: an entry may take a while to show


def _marks(line: Line) -> dict[str, str]:
    """Another copy of the eval names its dispatches alike, so the intent's time tells ours apart."""
    intent = line.call.attempts[-1].intent
    return {"onceval_dispatch": line.id} | ({} if intent.presumed else {"onceval_at": repr(intent.at)})


def fields(body: Json, line: Line) -> Json:
    return {"store": True, "metadata": (body.get("metadata") or {}) | _marks(line)}


async def find(service: Service, line: Line) -> Raw | None:
    return await stoppable(line, _search(service, line))


async def _search(service: Service, line: Line) -> Raw | None:
    marks = _marks(line)

    async def look() -> list[Json]:
        query = {f"metadata[{key}]": value for key, value in marks.items()}
        entries = (await service.document("/chat/completions", **query))["data"]
        # Checked again here, since a server may ignore the filter.
        return [entry for entry in entries if marks.items() <= (entry.get("metadata") or {}).items()]

    pauses = service.pauses(0 if closed(line) or line.call.attempts[-1].intent.presumed else SEARCH)
    try:
        while not (found := await service.insist(line, look)) and (pause := next(pauses, None)):
            await asyncio.sleep(pause)
    except Unanswered as error:
        if not error.denied:
            raise
        return None  # there is nobody to ask
    return reply(STORED, 200, found[0]) if len(found) == 1 else None

import asyncio
import time
from typing import Any

import msgspec
from provider import Provider

from onceval.core.dispatch import Bundle, Fault, Raw
from onceval.core.secrets import Secrets
from onceval.providers.model import Model, ModelOptions


class Client:
    """Drives a model against the loopback provider, as the engine would."""

    def __init__(self, server: Provider, **defaults: Any) -> None:
        self.server = server
        self.defaults = {"model": "openai/right", "price": {"input": 1, "output": 2}, **defaults}
        self.secrets = Secrets()
        self.raw = Raw(0)

    def model(self, **options: Any) -> Model:
        written = {"base_url": self.server.url, **self.defaults, **options}
        return Model(msgspec.convert(written, ModelOptions), self.secrets)

    def run(self, model: Model, work: Any) -> Any:
        async def then_close() -> Any:
            try:
                return await work
            finally:
                await model.close()

        return asyncio.run(then_close())

    def preflight(self, **options: Any) -> None:
        model = self.model(**options)
        self.run(model, model.preflight())

    def ask(self, prompt: Any = "1 + 2", **options: Any) -> Bundle | Fault:
        model = self.model(**options)
        self.raw = self.run(model, model.send(model.request(prompt), "dispatch-1"))
        return model.read(self.raw, time.time())

    def bundle(self, prompt: Any = "1 + 2", **options: Any) -> Bundle:
        result = self.ask(prompt, **options)
        assert isinstance(result, Bundle), result
        return result

    def fault(self, prompt: Any = "1 + 2", **options: Any) -> Fault:
        result = self.ask(prompt, **options)
        assert isinstance(result, Fault), result
        return result

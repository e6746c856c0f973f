"""A model behind a provider's API."""

from typing import Any

from onceval.core.options import Project
from onceval.providers.delivery import DeliveredModel
from onceval.providers.model import ModelOptions
from onceval.targets.base import Target


class ModelTarget(DeliveredModel, Target):
    Options = ModelOptions

    def __init__(self, options: ModelOptions, project: Project) -> None:
        DeliveredModel.__init__(self, options, project.secrets)
        self.label = options.model

    def request(self, prompt: Any, sample: dict[str, Any] | None = None) -> Any:
        return DeliveredModel.request(self, prompt)

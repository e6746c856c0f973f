"""Evaluate models and LLM applications, and survive any crash without paying twice."""

from onceval.core.errors import InfrastructureError
from onceval.core.sample import Sample, Score

__all__ = ["InfrastructureError", "Sample", "Score"]

"""Evaluate models and LLM applications, and survive any crash without paying twice."""

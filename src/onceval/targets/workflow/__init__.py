"""Tracked workflows: governed steps, dispatched through a boundary. `spec/workflows.py` builds them."""

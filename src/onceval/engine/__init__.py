"""Scheduling, pacing, budgets and the dispatch protocol."""

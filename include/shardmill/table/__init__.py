"""Typed rows in memory: what the CSV reader makes, and what layouts and statistics consume."""

"""Typed rows in memory: what sources make, and what layouts and statistics consume."""

"""Measures how much compute each way of searching needs. docs/results.md has the figures."""

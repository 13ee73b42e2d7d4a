"""Seeded markets whose signals are known."""

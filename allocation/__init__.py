"""Scores and the account in, target weights out."""

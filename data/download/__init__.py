"""Downloading from vendors into a data folder."""

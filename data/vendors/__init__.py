"""Vendors' files in, the tables of a data folder out."""

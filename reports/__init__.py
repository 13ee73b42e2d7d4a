"""A run folder in, a PDF out."""

"""The report of an intraday run."""

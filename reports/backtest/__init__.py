"""The sections of a backtest's report."""

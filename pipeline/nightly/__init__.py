"""The nightly job: one more turn of the backtest's loop, carried on from a stored state."""

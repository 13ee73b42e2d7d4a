"""A backtest: the engine advanced from nothing, measured, and written as a run folder."""

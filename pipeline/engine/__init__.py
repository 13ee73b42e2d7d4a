"""The resumable engine that backtests and nights both advance."""

"""Timing one instrument minute by minute: DDPG-LSTM and its baselines."""

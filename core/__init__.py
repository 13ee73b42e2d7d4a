"""What every stage shares: compiled kernels, arrays, threads, errors, notes, settings, state and files."""

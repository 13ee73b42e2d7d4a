"""The commands, by topic. Each imports its stages when it runs, so that `--help` answers at once."""

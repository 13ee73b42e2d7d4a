"""The config: its schema, presets, and how it is read and written."""

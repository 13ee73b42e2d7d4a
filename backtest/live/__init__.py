"""A real account: its holdings against the data and against yesterday, and what its fills cost."""

"""Reports on factors, and on several runs."""

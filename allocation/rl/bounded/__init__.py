"""A policy that acts through the optimizer, and so keeps all its bounds."""

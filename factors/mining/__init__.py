"""Search for new formulas by typed genetic programming, and test the finalists on days that it never saw."""

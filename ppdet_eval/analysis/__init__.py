"""What the matches mean: how sure a figure is, which checkpoint wins, and what goes wrong."""

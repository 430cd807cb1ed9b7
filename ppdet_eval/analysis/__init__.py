"""Intervals, the race, thresholds, error types, advice and the inventory of a data set."""

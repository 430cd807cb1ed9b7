"""A module for each of `test`, `watch`, `score`, `infer` and `check`, and five that they share."""

# Each evaluation records it. The root package imports this one, so it cannot be defined there.
__version__ = "0.2.0"

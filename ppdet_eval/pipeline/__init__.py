"""A module for each of `test`, `watch`, `score`, `infer` and `check`, and five that they share."""

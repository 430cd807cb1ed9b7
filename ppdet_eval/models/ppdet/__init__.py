"""Checkpoints that a PaddleDetection config describes, and the user's `ppdet` that builds them."""

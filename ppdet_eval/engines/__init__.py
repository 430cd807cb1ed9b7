"""Running a graph on ncnn and Paddle, and what a run keeps while it does."""

"""What a path holds, and the route by which each kind of model is run."""

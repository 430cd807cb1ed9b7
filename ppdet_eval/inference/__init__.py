"""From checkpoints and images to detections."""

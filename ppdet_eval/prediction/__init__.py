"""From model sources and images to detections: the readers, the loop, the store and the cluster."""

"""The built-in network, YOLOv3-DarkNet53."""

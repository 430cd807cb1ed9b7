"""The YOLOv3-DarkNet53 network and its checkpoint files."""

"""From detections and truth to matches, and from matches to every figure."""

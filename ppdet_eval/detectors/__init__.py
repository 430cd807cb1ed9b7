"""What all kinds of model share: preprocessing, the detector, decoding, NMS and tiles."""

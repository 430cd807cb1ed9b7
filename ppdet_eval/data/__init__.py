"""Label, image and prediction files."""

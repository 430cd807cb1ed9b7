"""Exported models: a Paddle program or an ONNX file, beside the file that describes it."""

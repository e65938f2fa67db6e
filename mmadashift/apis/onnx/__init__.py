"""ONNX files: their graph, their metadata, and the checks that come before one is written."""

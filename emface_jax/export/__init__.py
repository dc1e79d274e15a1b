"""ONNX graphs, translated from the Flax network and folded for inference."""

"""From pixels to faces: the detector, its runtimes and the ONNX export."""

"""Random ONNX graphs of one operator or a few, with the outputs of ONNX Runtime."""

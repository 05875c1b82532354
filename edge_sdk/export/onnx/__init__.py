"""Reading a model that is already ONNX, and making its training graphs."""

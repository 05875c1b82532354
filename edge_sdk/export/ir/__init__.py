"""The graph that a model is traced into, its gradients, and its way out as ONNX. Nothing here needs torch."""

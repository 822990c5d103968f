"""ONNX export: graph, quantization and verification."""

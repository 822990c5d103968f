"""Running a trained model in torch or ONNX Runtime."""

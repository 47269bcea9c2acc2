"""Writing a model as a SavedModel and as ONNX files."""

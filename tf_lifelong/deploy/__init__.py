"""Exporting a model as a SavedModel and as ONNX files, and serving it over gRPC."""

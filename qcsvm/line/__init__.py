"""A model at work: inspecting files, watching a folder, exporting to ONNX."""

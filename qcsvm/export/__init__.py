"""Writing a model as an ONNX graph, and checking that the graph agrees with the model."""

"""A model on the line: the station, the ONNX export and the review of its verdicts."""

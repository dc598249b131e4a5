"""A pretrained DINOv2: finding its files, its weights, and running it with ONNX Runtime."""

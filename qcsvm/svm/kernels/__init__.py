"""Distances, kernels and Gram matrices."""

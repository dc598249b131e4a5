"""Kernel functions, and the Gram matrices that solvers read."""

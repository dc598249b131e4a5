"""Kernels as formulas, and the matrices that the learners of a fold share."""

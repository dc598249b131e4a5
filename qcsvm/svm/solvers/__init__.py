"""Solvers for the SVM's dual problem."""

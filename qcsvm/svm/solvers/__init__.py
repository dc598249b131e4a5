"""Solvers for the SVM's training problem. `path.solver_for` chooses among them."""

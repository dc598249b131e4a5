"""Solvers. Those of the SVM return α, which `path.solve_path` has certified."""

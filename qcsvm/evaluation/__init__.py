"""How far a model can be trusted: error rates, their bounds, and the audit."""

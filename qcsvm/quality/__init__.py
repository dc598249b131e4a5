"""Error rates and their bounds, the audit, explanations and drift."""

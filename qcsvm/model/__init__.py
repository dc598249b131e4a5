"""The model file, the rule that turns scores into verdicts, and the inspector that applies it."""

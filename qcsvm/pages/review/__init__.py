"""The page on which a person reviews verdicts and corrects labels."""

"""Learning on places: the bank of good tokens, the SVM on tokens, and how their scores join."""

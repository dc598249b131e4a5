"""Which examples are trained on, in which folds and branches, and which are held out."""

"""From a branch's search to its share of the model, and the decision over all branches."""

# SPARROW against kNN and weighted kNN. scripts/talk.py runs this on four tables.
data:
  path: ../../data/tables/housing_scale
  task: regression
features: [standardize]
learners:
  - knn: {k: [2, 4, 9, 20], weighted: [false, true]}
  - sparrow: {order: [constant, linear, quadratic], lambda: [0, 0.1, 1, 10], epsilon: 0.05}

# Five linear classifiers on a table. scripts/talk.py runs this on seven of them.
data:
  path: ../../data/tables/heart_scale
learners:
  - lasso: {lambda: auto}
  - ridge: {lambda: auto}
  - standard_svm: {kernel: linear, C: [0.01, 0.1, 1]}
  - l1_classifier: {loss: [squared_hinge, logistic], lambda: auto}

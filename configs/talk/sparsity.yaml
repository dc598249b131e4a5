# The SVM's size against C, and the lasso's against lambda.
data:
  path: ../../data/tables/australian_scale
learners:
  - standard_svm: {kernel: linear, C: [0.01, 0.1, 1, 10, 100]}
  - lasso: {lambda: [300, 100, 30, 10, 3, 1]}

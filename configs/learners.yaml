# Every kind of learner on the same pixels and folds; by default, of synthetic joints.
#   qcsvm run configs/learners.yaml
data:
  path: ../data/joints
features:
  - norm_scale
  - fisher: {threshold: 0.1}
learners:
  - svm: {loss: [squared_hinge, logistic], C: [10, 1000], sigma: [0.1, 0.2]}
  - svm: {loss: squared_hinge, C: [10, 1000], sigma: [0.1, 0.2], max_support_vectors: [30, 100]}
  - standard_svm: {C: [10, 1000], sigma: [0.1, 0.2]}
  - rlsc: {sigma: 0.1, lambda: [0.1, 0.01, 0.001]}
  - kernel_lasso: {sigma: 0.1, lambda: [1, 0.2, 0.05]}
  - lasso: {lambda: [0.1, 0.02, 0.005]}
  - ridge: {lambda: auto}
  - knn: {k: [1, 5], weighted: true}
  - src: {epsilon: 0.1}
validation:
  folds: 5

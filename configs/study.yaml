# The paper's question, whether the loss matters, on five data sets and beside two other learners.
# docs/the-study.md gives the answer, and data/README.md says where the data is published.
#   qcsvm sweep configs/study.yaml --out runs/study \
#     --over data,features.fisher.threshold=@configs/study-data.yml
data:
  path: ../data/joints
  good: [good]
features:
  - norm_scale
  - fisher: {threshold: 0.1}
learners:
  - svm:
      loss: [hinge, squared_hinge, cubic_hinge]
      C: [1, 10, 100, 1000]
      sigma: [0.1, 0.5, 1, 10]
  - knn: {k: [1, 3, 5, 9]}
  - lasso: {lambda: [1, 0.3, 0.1, 0.03]}
validation:
  folds: 10
  nested: true

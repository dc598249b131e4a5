# The paper's grid on photos of cast pump impellers. data/README.md says where they are published.
#   qcsvm run configs/casting.yaml --set data.path=FOLDER
data:
  path: ../data/casting
  good: [ok_front]
  size: [100, 100]
  published_split: false  # copies of its training photos are among its test photos
features:
  - norm_scale
  - fisher: {threshold: 0.1}
learners:
  - svm:
      loss: [hinge, squared_hinge, cubic_hinge]
      C: [1, 10, 100, 1000]
      sigma: [0.1, 0.5, 1, 10]

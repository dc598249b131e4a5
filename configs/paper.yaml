# The protocol of Boț, Heinrich and Wanka (2011), on synthetic joints in place of their photos.
#   qcsvm synth data/joints
#   qcsvm run configs/paper.yaml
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
      solver: fast
validation:
  folds: 10
  seed: 0
  preprocessing: all_data  # as in the paper; it leaks labels into the test folds

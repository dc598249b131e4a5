# Solar cells through a pretrained network. It needs the elpv extra. A cell is
# defective where its defect probability is above 0.5; for "above 0", add --set data.good=[p0].
#   python scripts/elpv_manifest.py
#   qcsvm run configs/elpv-embedding.yaml
data:
  path: ../data/elpv.csv
  good: [p0, p33]
  group_near_copies: true
features: [embedding, standardize]
learners:
  - svm: {loss: squared_hinge, C: [1, 10, 100], sigma: auto}
validation:
  holdout: 0.2

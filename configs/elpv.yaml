# The paper's grid on solar cells. A cell is defective where its defect probability is above 0.5;
# for "above 0", add --set data.good=[p0].
#   python scripts/elpv_manifest.py
#   qcsvm run configs/elpv.yaml
data:
  path: ../data/elpv.csv
  good: [p0, p33]
  size: [100, 100]
features:
  - norm_scale
  - fisher: {threshold: 0.1}
learners:
  - svm:
      loss: [hinge, squared_hinge, cubic_hinge]
      C: [1, 10, 100, 1000]
      sigma: [0.1, 0.5, 1, 10]

# For each data set of study.yaml: its `data` section, and the Fisher threshold.
synthetic-joints: [{path: ../data/joints, good: [good]}, 0.1]
# Copies of the training photos are among the published test photos, so all are pooled and grouped.
casting: [{path: ../data/casting, good: [ok_front], size: [64, 64], published_split: false}, 0.1]
# A cell counts as defective where its defect probability is above 0.5.
elpv: [{path: ../data/elpv.csv, good: [p0, p33], size: [64, 64]}, 0.1]
# The paper's threshold of 0.1 leaves no pixel of the tiles.
tile: [{path: ../data/tile, good: [MT_Free], size: [64, 64], group_repeat_shots: true}, 0.02]
steel: [{path: ../data/steel, task: classification, size: [64, 64]}, 0.1]

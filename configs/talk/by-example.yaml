# kNN against sparse representation classification. scripts/talk.py runs this on five tables.
data:
  path: ../../data/tables/wine.scale
learners:
  - knn: {k: [1, 2, 3, 6, 7, 15, 125]}
  - src: {epsilon: [0, 0.05, 0.3]}

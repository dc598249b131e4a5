"""The Brier score of a run on its holdout, beside that of scikit-learn on the same scores."""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from qcsvm.model.file import read_model


class GivenScores(ClassifierMixin, BaseEstimator):
    def fit(self, scores, is_defective):
        self.classes_ = np.unique(is_defective)
        return self

    def decision_function(self, scores):
        return scores[:, 0]

    def predict(self, scores):
        return scores[:, 0] >= 0


def scores_and_truth(path, targets):
    with path.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["unusable"] == "false"]
    scores = np.array([[float(row["score"])] for row in rows])
    return scores, targets.class_numbers([row["label"] for row in rows]) == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run folders with a holdout")
    for run in parser.parse_args().runs:
        model = read_model(run / "model.qcsvm", to_predict=False).model
        folded = scores_and_truth(run / "predictions.csv", model.targets)
        scores, truth = scores_and_truth(run / "holdout.csv", model.targets)
        found = {"qcsvm": model.probability.probabilities(scores[:, 0], on_the_line=False)}
        for method in ("sigmoid", "isotonic"):
            peer = CalibratedClassifierCV(
                FrozenEstimator(GivenScores().fit(*folded)), method=method
            )
            found[method] = peer.fit(*folded).predict_proba(scores)[:, 1]
        print(run, *(f"{name} {np.mean((p - truth) ** 2):.5f}" for name, p in found.items()))


if __name__ == "__main__":
    main()

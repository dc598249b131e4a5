"""Time anomalib's PatchCore on a class of VisA, as the peer of scripts/small_defects.py.

It runs in an environment of its own: `pip install anomalib`. Everything is at anomalib's defaults,
except that the bank is cut to 1%. Each step of its greedy choice costs the same, so `--share` times
only some of the steps and photos, and scales up; the bank is then drawn at random, which is as slow
to search, and no AUC is given.
"""

import argparse
import csv
import time
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy
from sklearn.metrics import roc_auc_score

BANK_SHARE = 0.01


def timed(work, clock):
    start = clock()
    result = work()
    return result, clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visa", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--share", type=float, default=1.0)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    # On one thread, processor time is the time on a quiet machine.
    clock = time.process_time if options.threads == 1 else time.perf_counter
    with open(options.visa / "split_csv/1cls.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    train, test = ([row for row in rows if row["split"] == side] for side in ("train", "test"))
    peer = Patchcore(coreset_sampling_ratio=BANK_SHARE)
    model = peer.model

    def run(some):
        images = (read_image(options.visa / row["image"], as_tensor=True) for row in some)
        return [model(peer.pre_processor.transform(image)[None]) for image in images]

    def share_of(items):
        return items[: max(10, round(options.share * len(items)))]

    model.train().feature_extractor.eval()
    run(train[:1])
    parts, seconds = timed(lambda: run(share_of(train)), clock)
    training = seconds * len(train) / len(parts)
    embedding = torch.vstack([parts[number % len(parts)] for number in range(len(train))])
    model.embedding_store.clear()

    sampler = KCenterGreedy(embedding, BANK_SHARE)
    size = sampler.coreset_size
    if options.share < 1:
        steps, sampler.coreset_size = len(share_of(range(size))), 1
        _, projection = timed(sampler.select_coreset_idxs, clock)
        sampler.coreset_size = 1 + steps
        _, seconds = timed(sampler.select_coreset_idxs, clock)
        training += projection + (seconds - projection) * size / steps
        model.memory_bank = embedding[torch.randperm(len(embedding))[:size]]
    else:
        model.memory_bank, seconds = timed(sampler.sample_coreset, clock)
        training += seconds

    model.eval()
    run(test[:1])
    results, seconds = timed(lambda: run(share_of(test)), clock)
    print(f"From files to a model: {training:.0f} s. A photo: {seconds / len(results):.3f} s.")
    if options.share == 1:
        truth = [row["label"] != "normal" for row in test]
        print(f"AUC: {100 * roc_auc_score(truth, [x.pred_score.item() for x in results]):.1f}")


if __name__ == "__main__":
    with torch.no_grad():
        main()

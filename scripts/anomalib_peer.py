"""Train one of anomalib's models on good photos, and score others. It prints JSON.

scripts/speed_and_accuracy.py starts it in an environment of its own (`pip install anomalib`).
The models are at anomalib's defaults.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from anomalib import __version__
from anomalib.data.utils import read_image
from anomalib.models import AnomalyDINO, Padim, Patchcore

PEERS = {"patchcore": Patchcore, "padim": Padim, "anomalydino": AnomalyDINO}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("training", type=Path, help="a folder of good photos")
    parser.add_argument("tested", type=Path, help="a folder with good/ and defective/")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peer = PEERS[options.peer]()

    def run(path: Path):
        return peer.model(peer.pre_processor.transform(read_image(path, as_tensor=True))[None])

    start = time.process_time()
    # In training mode a model collects features, but its network must stay as it was published.
    peer.model.train()
    for network in peer.model.children():
        network.eval()
    for path in sorted(options.training.iterdir()):
        run(path)
    peer.fit()
    peer.model.eval()
    training_seconds = time.process_time() - start

    paths = {name: sorted((options.tested / name).iterdir()) for name in ("good", "defective")}
    run(paths["good"][0])
    start = time.process_time()
    scores = {name: [run(path).pred_score.item() for path in own] for name, own in paths.items()}
    seconds = (time.process_time() - start) / sum(map(len, paths.values()))
    backbone = peer.model.encoder_name if options.peer == "anomalydino" else peer.model.backbone
    about = f"anomalib {__version__}, {backbone}"
    print(json.dumps({"about": about, "training": training_seconds, "seconds": seconds, **scores}))


if __name__ == "__main__":
    with torch.no_grad():
        main()

"""How far int8 moves a network's features, and how far another processor moves a model's scores.

Usage: python scripts/arithmetic.py MODEL PHOTO... [--emulate "qemu-x86_64 -cpu Nehalem"]

The scores are compared with this machine's own int8. An emulator switches instruction sets off:
`-cpu Nehalem` has neither AVX nor FMA, and `-cpu Haswell` has AVX2 without AVX-512 or VNNI. It
takes about a minute a photo.
"""

import argparse
import json
import shlex
import sys

import numpy as np
from measuring import measured, print_header, print_row
from PIL import Image

import qcsvm
from qcsvm.vision.backbones import backbone
from qcsvm.vision.backbones.files import DEFAULT_NETWORK, locate
from qcsvm.vision.backbones.loading import read_dinov2, stored_backbone

LAYERS, SIDE = (4, 8, 12), 336


def print_cosines(photos: list[str]) -> None:
    folder, revision = locate(DEFAULT_NETWORK)
    small = stored_backbone(DEFAULT_NETWORK, folder, revision, LAYERS)
    published = small.changed(network=read_dinov2(folder), arithmetic="float32", probe=np.zeros(0))
    pictures = [np.asarray(Image.open(path).convert("RGB").resize((SIDE, SIDE))) for path in photos]
    found, expected = (
        backbone.l2_normalize(np.hstack([each.feature_maps(x).patches for x in pictures]))
        for each in (small, published)
    )
    print_header("Layer", "Mean cosine with the published float32", "1st percentile", "Worst")
    for layer, cosines in zip(LAYERS, (found * expected).sum(axis=2), strict=True):
        figures = cosines.mean(), np.percentile(cosines, 1), cosines.min()
        print_row(layer, *(f"{each:.4f}" for each in figures))


def print_scores(model: str, photos: list[str], falls_back: bool) -> None:
    if falls_back:
        backbone._INT8_TOLERANCE = -1
    inspector = qcsvm.load(model, jobs=1)
    print(json.dumps([(x.score, x.verdict) for x in map(inspector.inspect, photos)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--emulate", action="append", default=[], metavar="COMMAND")
    parser.add_argument("--cosines", action="store_true", help="also compare the features")
    parser.add_argument("--scores-in", choices=["int8", "float32"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scores_in:
        print_scores(options.model, options.photos, options.scores_in == "float32")
        return

    def judged(prefix: str, arithmetic: str = "int8") -> tuple[np.ndarray, np.ndarray]:
        program = sys.executable, __file__, options.model, *options.photos
        output = measured(*shlex.split(prefix), *program, "--scores-in", arithmetic).output
        scores, verdicts = zip(*json.loads(output), strict=True)
        return np.array(scores, float), np.array(verdicts)

    others = {
        "float32, as in the fallback and the export": ("", "float32"),
        "Attention summed in another order": ("env ORT_DISABLE_FLASH_ATTENTION=1",),
    } | {command: (command,) for command in options.emulate}
    own_scores, own_verdicts = judged("")
    print_header("Arithmetic", "Mean change of score", "Root mean square", "Largest", "Verdicts")
    for name, way in others.items():
        scores, verdicts = judged(*way)
        changes = scores - own_scores
        figures = changes.mean(), np.sqrt(np.mean(changes**2)), np.abs(changes).max()
        changed = f"{np.sum(verdicts != own_verdicts)} of {len(verdicts)} changed"
        print_row(name, *(f"{each:.3f}" for each in figures), changed)
    if options.cosines:
        print_cosines(options.photos)


if __name__ == "__main__":
    main()

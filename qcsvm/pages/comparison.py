"""The page of `compare`: its table, and pictures of the parts whose verdict changed."""

from collections.abc import Mapping
from pathlib import Path

from qcsvm.core.defect_map import DefectMap
from qcsvm.core.files import file_sha256
from qcsvm.core.threads import ordered_map
from qcsvm.data.images import PhotoError
from qcsvm.pages import pictures as maps
from qcsvm.pages.pictures import Shown, data_uri
from qcsvm.pages.rendering import as_taken, write_page
from qcsvm.results.comparison import Comparison, PartVerdicts
from qcsvm.results.saved_verdicts import Example

_MOST_PARTS = 120
_LONGEST = 640


def write_comparison(result: Comparison, path: Path, jobs: int) -> None:
    pairing, shown = result.pairing, result.changed[:_MOST_PARTS]
    sides, all_maps = (pairing.a, pairing.b), list[Mapping[str, DefectMap]]()
    for contender, verdicts, own in zip((result.a, result.b), sides, pairing.maps, strict=True):
        keys = {verdicts.examples[row].key for part in shown for row in part.rows} - own.keys()
        all_maps.append({**(contender.run.maps(keys) if contender.run else {}), **own})

    def pictures(part: PartVerdicts) -> tuple[list[str], list[Shown]]:
        """Of a photo on which the two differ."""
        pairs = [(pairing.a.examples[row], pairing.b.examples[row]) for row in part.rows]
        pair = max(pairs, key=lambda pair: (pair[0].verdict != pair[1].verdict, pair[1].score))
        captions = [_caption(name, example) for name, example in zip("AB", pair, strict=True)]
        photo = pair[1]
        if not result.b.is_of_photos or photo.sha256 not in ("", file_sha256(photo.path)):
            return captions, []
        try:
            pixels = as_taken(Path(photo.path), pairing.b.model)
        except PhotoError:
            return captions, []
        drawn = [(maps.shown(pixels, _LONGEST), photo.path)]
        for name, example, verdicts, own in zip("AB", pair, sides, all_maps, strict=True):
            if found := own.get(example.key):
                threshold = verdicts.model.decision.threshold
                drawn.append((maps.overlay(pixels, found, threshold, _LONGEST), f"{name}'s map"))
        return captions, [Shown(data_uri(image, "JPEG"), words) for image, words in drawn]

    cases = [
        (part, *found)
        for part, found in zip(shown, ordered_map(pictures, shown, jobs), strict=True)
    ]
    write_page(path, "comparison.html", result=result, cases=cases)


def _caption(name: str, example: Example) -> str:
    words = [example.verdict, f"score {example.score:.4g}", example.reason]
    return f"{name}: {', '.join(filter(None, words))}"

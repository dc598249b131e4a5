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
from qcsvm.results.scores import ScoreTable

_MOST_PARTS = 120
_LONGEST = 640


def write_comparison(result: Comparison, path: Path, jobs: int) -> None:
    pairing, shown = result.pairing, result.changed[:_MOST_PARTS]
    sides, all_maps = (pairing.a, pairing.b), list[Mapping[str, DefectMap]]()
    for contender, table in zip((result.a, result.b), sides, strict=True):
        # A run folder holds the maps of its holdout, and the table those that were just made.
        keys = {table.keys[row] for part in shown for row in part.rows}
        made = {key: found for key, found in zip(table.keys, table.maps, strict=True) if found}
        all_maps.append((contender.run.maps(keys - made.keys()) if contender.run else {}) | made)

    def pictures(part: PartVerdicts) -> tuple[list[str], list[Shown]]:
        """Return the captions and pictures for a photo of the part on which the models differ."""
        a, b = sides
        row = max(part.rows.tolist(), key=lambda n: (a.verdicts[n] != b.verdicts[n], b.scores[n]))
        captions = [_caption(name, table, row) for name, table in zip("AB", sides, strict=True)]
        if not result.b.is_of_photos or b.hashes[row] not in ("", file_sha256(b.paths[row])):
            return captions, []
        try:
            pixels = as_taken(Path(b.paths[row]), b.model)
        except PhotoError:
            return captions, []
        drawn = [(maps.shown(pixels, _LONGEST), b.paths[row])]
        for name, table, own in zip("AB", sides, all_maps, strict=True):
            if found := own.get(table.keys[row]):
                threshold = table.model.decision.threshold
                drawn.append((maps.overlay(pixels, found, threshold, _LONGEST), f"{name}'s map"))
        return captions, [Shown(data_uri(image, "JPEG"), words) for image, words in drawn]

    cases = [
        (part, *found)
        for part, found in zip(shown, ordered_map(pictures, shown, jobs), strict=True)
    ]
    write_page(path, "comparison.html", result=result, cases=cases)


def _caption(name: str, table: ScoreTable, row: int) -> str:
    words = [table.verdicts[row], f"score {table.scores[row]:.4g}", table.reasons[row]]
    return f"{name}: {', '.join(filter(None, words))}"

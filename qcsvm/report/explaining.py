"""Writing a picture for each photo that is to be explained."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from qcsvm.base.files import write_atomically
from qcsvm.base.progress import log
from qcsvm.inspection.inspector import Inspection, decoding_of, inspect_photos
from qcsvm.inspection.occlusion import explain
from qcsvm.model.file import ModelFile
from qcsvm.report.explanation import explanation_png


def explain_photos(
    stored: ModelFile, paths: Sequence[Path], folder: Path, jobs: int
) -> Iterator[tuple[Path, Inspection]]:
    seen: Counter[str] = Counter()
    for path in paths:
        inspection = inspect_photos(stored, [path])[0].inspection
        if inspection.score is not None:
            explanation = explain(stored.model, decoding_of(stored).read(path).pixels, jobs)
            seen[key := path.stem.casefold()] += 1
            target = folder / f"{path.stem}.explained{seen[key] if seen[key] > 1 else ''}.png"
            write_atomically(target, explanation_png(stored.model, explanation, path.name))
            log.info("Wrote %s.", target)
        yield path, inspection

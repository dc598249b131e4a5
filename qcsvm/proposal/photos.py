"""The config for photos."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from qcsvm.base.errors import listed
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.labels import Targets, one_spelling, warn_of_near_misses
from qcsvm.data.layouts import skipped_lines
from qcsvm.data.layouts.words import class_folders, is_container, split_above, split_named
from qcsvm.data.source import DataSource
from qcsvm.proposal.draft import MOST_ROWS_FOR_KERNELS, Draft, found_line
from qcsvm.proposal.parts import parts_of, with_views
from qcsvm.proposal.pixels import pixel_sizes, shrinking_sentences
from qcsvm.proposal.survey import survey_of
from qcsvm.proposal.validation import split_for, validation_for


def photo_draft(
    source: DataSource, catalogue: Catalogue, latency: float | None, jobs: int
) -> Draft:
    catalogue, naming = with_views(catalogue)
    photos, good = catalogue.photos, source.good or ()
    labels = one_spelling([photo.label for photo in photos])
    targets = Targets.of("inspection", labels, good, needs_defects=True)
    warn_of_near_misses(good, labels)
    is_good = targets.class_numbers(labels) == 0
    survey = survey_of(photos, is_good, jobs)
    parts = parts_of(catalogue, naming, survey, jobs)
    split = split_for(source, [photo.side for photo in photos], is_good, parts, False)
    sizes = pixel_sizes(survey, len(photos))
    values = {
        "source": source,
        "survey": survey,
        "naming": parts.naming,
        "split": split,
        "validation": validation_for([split.good, split.defective], split.has_holdout),
        "pixels": sizes,
        "is_large": len(photos) > MOST_ROWS_FOR_KERNELS,
    }
    sentences = (
        *_layout_sentences(source, catalogue),
        *survey.sentences,
        *parts.sentences,
        *split.sentences,
        *shrinking_sentences(survey, sizes),
    )
    return Draft("photos.yaml", found_line(labels, "photos"), good, values, sentences)


def _layout_sentences(source: DataSource, catalogue: Catalogue) -> Iterator[str]:
    yield from catalogue.notes
    if masks := sum(photo.mask is not None for photo in catalogue.photos):
        yield f"{masks:,} photos have a mask, which is used to tell where their defects are."
    yield from skipped_lines(catalogue.skipped)
    if len(products := _products(source, catalogue)) > 1:
        yield (
            f"{listed(products, 5)} seem to be different products, which would share one model. "
            f"For a model of one, run: qcsvm init {shlex.quote(str(source.path / products[0]))}"
        )


def _products(source: DataSource, catalogue: Catalogue) -> list[str]:
    """The top folders of a public set, each of which is a whole data set."""
    splits = defaultdict(set)
    for photo in catalogue.photos:
        top = photo.name.partition("/")[0]
        if class_folders(photo.name)[1:] and not (split_named(top) or is_container(top)):
            splits[top].add(split_above(photo.name))
    if source.layout in ("visa", "real_iad"):
        return sorted(splits.keys() - {"Data", "OK", "NG"})
    is_whole = [top for top, own in splits.items() if {"train", "test"} <= own]
    return sorted(is_whole) if source.layout == "folders" else []

"""Telling masks from photos, and finding the photo that each mask belongs to.

A mask must both be named like one and look like one. A name alone would drop the photos of a defect
called `label`, and a look alone the photo of a part with the lamp out.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from qcsvm.data.catalogue import SkippedFile
from qcsvm.data.layouts.folders import is_picture
from qcsvm.data.layouts.words import means_good
from qcsvm.data.masks import MaskFiles, is_flat

_WORD = (
    r"masks?|masken?|ground[ _-]?truths?|truth|gts?|label(s|ids|maps?)?|lbl|anno?s?|annotations?"
    r"|seg(s|maps?|masks?|mentations?(class|object|maps?)?)?"
)
_MASK_WORD = re.compile(rf"[ _.-]*(?:(?<![a-z])(?:{_WORD})|masks?)(?![a-z])")
# Parts have labels too, as in `wrong_label/` or `label_07.png`, unless a photo `07` lies beside it.
_PRINTED_LABEL = re.compile(r"(?<=[^/])label(?![a-z])|label(?![a-z/])")
_LABEL_AFFIX = re.compile(r"[ _.-]*label[ _.-]*", re.IGNORECASE)
_PHOTO_WORD = re.compile(r"^(image|img|photo)[ _-]*")
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif")
_USUAL_SUFFIXES = (".jpg", ".JPG", ".jpeg", ".bmp", ".png", ".tif", ".tiff")


def is_mask(name: str, path: str, suffixes: Collection[str] = _USUAL_SUFFIXES) -> bool:
    """`name` is relative to the data's folder, and `suffixes` are those of the files beside it."""
    stem, suffix = os.path.splitext(path)
    if _MASK_WORD.search(name.casefold()):
        if _MASK_WORD.search(_PRINTED_LABEL.sub("", name.casefold())):
            return is_flat(path)
        folder, own = os.path.split(stem)
        bare = os.path.join(folder, _LABEL_AFFIX.sub("", own))
        if bare != stem:
            return any(os.path.exists(bare + other) for other in suffixes) and is_flat(path)
    if suffix.lower() in _LOSSY:
        return False
    others = (stem + other for other in suffixes if other.lower() != suffix.lower())
    twins = [twin for twin in others if os.path.exists(twin)]
    return (
        bool(twins)
        and is_flat(path)
        and any(twin.lower().endswith(_LOSSY) or not is_flat(twin) for twin in twins)
    )


class MaskSpotter:
    """`is_mask` for one walk. A folder with one kind of file needs no search for twins."""

    def __init__(self) -> None:
        self._suffixes_in = lru_cache(maxsize=64)(_picture_suffixes)

    def __call__(self, name: str, path: str) -> bool:
        return is_mask(name, path, self._suffixes_in(os.path.dirname(path)))


def _picture_suffixes(folder: str) -> set[str]:
    with os.scandir(folder) as scan:
        return {os.path.splitext(item.name)[1] for item in scan if is_picture(item.name)}


def masks_beside(photos: Collection[str], listed: Collection[str]) -> dict[str, MaskFiles]:
    """By the path of each photo, the masks in its own folder. What is `listed` is a photo."""
    by_folder = defaultdict(list)
    for path in filter(os.path.isfile, photos):
        by_folder[os.path.dirname(path)].append(path)
    known, is_mask = set(map(os.path.normpath, listed)), MaskSpotter()
    found: dict[str, MaskFiles] = {}
    for folder, paths in by_folder.items():
        own = {os.path.basename(path): path for path in paths}
        index, masks = _PhotoIndex(own), {}
        with suppress(OSError):
            for name in sorted(filter(is_picture, os.listdir(folder or "."))):
                path = os.path.join(folder or ".", name)
                is_likely = os.path.normpath(path) not in known and index.owners(name)
                if is_likely and is_mask(name, path):
                    masks[name] = path
        found |= {own[name]: files for name, files in _paired(index, masks)[0].items()}
    return found


def paired(
    photos: Iterable[str], masks: dict[str, str]
) -> tuple[dict[str, MaskFiles], list[SkippedFile]]:
    """The masks by their photo's name, and those for which no one photo is found."""
    return _paired(_PhotoIndex(photos), masks) if masks else ({}, [])


def _paired(
    index: "_PhotoIndex", masks: dict[str, str]
) -> tuple[dict[str, MaskFiles], list[SkippedFile]]:
    found, skipped = defaultdict(list), []
    for name, path in masks.items():
        owners = index.owners(name)
        if len(owners) == 1:
            found[owners[0]].append(path)
        else:
            cause = "that fits several photos" if owners else "with no photo"
            skipped.append(SkippedFile(name, f"a mask {cause}"))
    return {photo: MaskFiles(tuple(paths)) for photo, paths in found.items()}, skipped


def _parts(name: str) -> tuple[list[str], str]:
    *folders, file = name.casefold().split("/")
    stem = os.path.splitext(file)[0]
    return folders, os.path.splitext(stem)[0] if is_picture(stem) else stem


def _without_mask_word(text: str) -> str:
    return _MASK_WORD.sub("", text).strip(" _.-")


class _PhotoIndex:
    def __init__(self, photos: Iterable[str]) -> None:
        # Under each of its folders too, because a thousand parts may each hold a `shot0`.
        self._by_stem: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for name in photos:
            folders, stem = _parts(name)
            self._folders.update(folders)
            for key in {stem, _PHOTO_WORD.sub("", stem)}:
                for folder in {"", *folders}:
                    self._by_stem[key, folder].append(name)

    def owners(self, mask: str) -> list[str]:
        folders, stem = _parts(mask)
        bare = [name if name in self._folders else _without_mask_word(name) for name in folders]
        shared = [name for name in bare if name in self._folders]
        stems = [stem, _without_mask_word(stem), _MASK_WORD.split(stem)[0]]
        if bare and bare[-1] not in self._folders:
            stems.insert(0, bare[-1])  # a folder for each photo, with a mask for each defect
        for key in filter(None, stems):
            named = self._by_stem.get((key, shared[-1] if shared else ""), ())
            if fitting := [name for name in named if set(shared) <= set(_parts(name)[0])]:
                ranks = [_distance(name, folders) for name in fitting]
                best = min(ranks)
                return [name for name, rank in zip(fitting, ranks, strict=True) if rank == best]
        return []


def _distance(photo: str, mask_folders: list[str]) -> tuple[bool, bool]:
    """Beside the mask is nearest. Of `OK/1.png` and `NG/1.png`, the second is meant."""
    folders = _parts(photo)[0]
    return folders != mask_folders, any(map(means_good, folders))

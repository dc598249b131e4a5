"""The limits on kept photos, which spare every photo that is still needed."""

import math
import os
from datetime import date, timedelta

import pytest
from support.common import command, save, spot
from support.line import QUICK, entries, shot

from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.corrections import corrected
from qcsvm.data.source import DataSource
from qcsvm.station.jobs import sha256_of
from qcsvm.station.retention import KeepLimits, enforce_limits


def kept(folder, age, content):
    path = folder / str(date.today() - timedelta(age)) / f"{sha256_of(content)}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("limits", [KeepLimits(5, math.inf), KeepLimits(math.inf, 250)])
def test_a_limit_deletes_the_oldest_photos_that_no_correction_names(limits, tmp_path):
    photos = [kept(tmp_path, age, bytes([age]) * 100) for age in (0, 5, 6, 7, 8, 9, 10)]
    (tmp_path / "a.csv").write_text(
        f"path,label,image_sha256\n{photos[3]},good,\nx.png,dent,{photos[4].stem}\n"
    )
    (own := photos[5].with_name("mine.png")).touch()
    enforce_limits(tmp_path, limits)
    assert [photo.exists() for photo in photos] == [True, True, False, True, True, False, False]
    assert own.exists() and not photos[6].parent.exists()


def test_nothing_is_deleted_while_a_sheet_cannot_be_read(tmp_path):
    photo = kept(tmp_path, 9, b"photo")
    (tmp_path / "a.csv").write_text("file;class\n")
    with pytest.raises(QcsvmError, match="no header"):
        enforce_limits(tmp_path, KeepLimits(1, 1))
    assert photo.exists()


def test_a_review_and_a_correction_save_their_photos_wherever_they_lie(spot_model, tmp_path):
    keep, log = tmp_path / "kept", tmp_path / "log"
    named, unnamed = (kept(keep, 9, shot(seed, True)) for seed in (1, 2))
    (sheet := tmp_path / "corrections.csv").write_text(f"path,label\n{named},good\n")
    corrected(Catalogue(photos=()), DataSource(path=tmp_path, corrections=[sheet]), 1)
    save(tmp_path / "in/a.png", spot(3, True))
    words = "watch", spot_model, tmp_path / "in", "--log", log, "--keep", keep, "--once", *QUICK
    command(*words)
    assert unnamed.exists()
    command("review", log, "-o", tmp_path / "review.html")
    command(*words, "--keep-gigabytes", 1e-6, "--keep-days", 1)
    enforce_limits(keep, KeepLimits(1, 1))
    (shown,) = (line["kept"] for line in entries(log))
    assert named.exists() and os.path.exists(shown) and not unnamed.exists()
    for mark in keep.glob(".*/*"):
        os.utime(mark, (1, 1))
    enforce_limits(keep, KeepLimits(1, 1))
    assert named.exists() and not os.path.exists(shown)

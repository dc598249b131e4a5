"""Public sets as they are published, and masks wherever people keep them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.common import save, spot
from support.layouts import SIZE, SPOT, field, marked, masks, photos, predicted, read

from qcsvm import QcsvmError
from qcsvm.data.layouts import catalogue_to_evaluate, read_catalogue
from qcsvm.data.masks import MaskFiles, Outlines, box
from qcsvm.data.source import DataSource


@pytest.mark.parametrize(
    ("good", "bad", "mask"),
    [
        ("train/good/0.png", "test/dent/0.png", "ground_truth/dent/0_mask.png"),
        (
            "validation/good/0.png",
            "test_public/bad/0.png",
            "test_public/ground_truth/bad/0_mask.png",
        ),
        ("train/ok/0.bmp", "test/ko/0.bmp", "ground_truth/ko/0.png"),
        ("test/good/0.png", "test/logical/0.png", "ground_truth/logical/0/000.png"),
        ("MT_Free/Imgs/0.jpg", "MT_Crack/Imgs/0.jpg", "MT_Crack/Imgs/0.png"),
        ("OK/0.bmp", "NG/0.bmp", "NG/0.png"),
        ("OK/0.png", "NG/0.png", "MASK/0.png"),
        ("OK/0.png", "NG/0.png", "NG_masks/0.png"),
        ("good/0.png", "bad/0.png", "bad/0-GT.bmp"),
        ("good/0.png", "bad/0.png", "bad/0mask.jpg"),
        ("good/0.png", "bad/0.png", "bad/masks/0.png.png"),
        ("good/img_0.png", "bad/img_0.png", "bad/mask_0.png"),
        ("images/good/0.png", "images/bad/0.png", "segmentation/bad/0.tif"),
    ],
)
def test_a_mask_is_paired_with_its_photo_and_is_no_photo(good, bad, mask, tmp_path):
    photos(tmp_path, good, bad)
    masks(tmp_path, mask)
    catalogue = read(tmp_path)
    assert list(field(catalogue, "name")) == predicted(tmp_path) == sorted([good, bad])
    assert marked(catalogue) == [bad] and not catalogue.skipped


def test_a_name_or_a_look_alone_makes_no_mask(tmp_path):
    photos(tmp_path, "good/0.png", "good/0.jpg", "label/0.png", "bad/0.png", "bad/0_mask.png")
    save(tmp_path / "bad/lamp-out.png", np.zeros((16, 24), np.uint8))
    for name in ("wrong_label/dark.png", "bad/label_9.png"):
        save(tmp_path / name, np.zeros((16, 24), np.uint8))
    assert len(read(tmp_path)) == len(predicted(tmp_path)) == 8


def test_a_glob_that_matches_only_plain_pictures_makes_them_photos(tmp_path):
    photos(tmp_path, "good/0.jpg", "bad/0.jpg")
    masks(tmp_path, "good/0.png", "bad/0.png")
    names = list(field(read(tmp_path, include="*.png"), "name"))
    assert names == predicted(tmp_path, "*.png") == ["bad/0.png", "good/0.png"]


def test_every_file_that_is_left_out_has_a_reason(tmp_path):
    photos(tmp_path, "OK/0.png", "OK/1.png", "dent/0.png", "hole/0.png", "hole/2.jpg")
    photos(tmp_path, "no_label/0.png", "test_private/0.png", "hole/unsorted/3.png")
    masks(tmp_path, "masks/0.png", "masks/dent/1.png")
    (tmp_path / "OK/clip.mp4").touch()
    catalogue = read(tmp_path, include="*.png")
    assert {file.name: file.reason for file in catalogue.skipped} == {
        "OK/clip.mp4": "a video, which only `qcsvm predict` reads",
        "masks/0.png": "a mask that fits several photos",
        "masks/dent/1.png": "a mask with no photo",
        "hole/2.jpg": "does not match data.include (*.png)",
        "no_label/0.png": "in no_label/, which is no label",
        "test_private/0.png": "in test_private/, which is no label",
    }
    assert field(catalogue, "label")["hole/unsorted/3.png"] == "hole"
    assert "no_label/0.png" in predicted(tmp_path)


def test_a_folders_split_is_kept_unless_turned_off_and_evaluate_names_it(tmp_path):
    photos(tmp_path, "train/good/0.png", "val/good/0.png", "test/good/0.png", "test/bad/0.png")
    source = DataSource(path=tmp_path)
    pooled = read_catalogue(DataSource(path=tmp_path, published_split=False))
    assert set(field(pooled, "side").values()) == {""}
    sides = field(read_catalogue(source), "side")
    assert list(sides.values()) == ["test", "test", "train", "train"]
    whole = catalogue_to_evaluate(source)
    assert len(whole) == 4 and "--split test" in whole.notes[0]
    assert [photo.name[:5] for photo in catalogue_to_evaluate(source, "test").photos] == [
        "test/"
    ] * 2


def test_visa(tmp_path):
    normal, anomaly = "nut/Data/Images/Normal/{}.JPG", "nut/Data/Images/Anomaly/0.JPG"
    mask = "nut/Data/Masks/Anomaly/0.png"
    photos(tmp_path, normal.format(0), normal.format(1), anomaly)
    masks(tmp_path, mask, value=3)
    (tmp_path / "nut/image_anno.csv").write_text(
        f"image,label,mask\n{normal.format(0)},normal,\n{normal.format(1)},normal,\n"
        f'{anomaly},"burnt,chip",{mask}\n'
    )
    (tmp_path / "split_csv").mkdir()
    (tmp_path / "split_csv/1cls.csv").write_text(
        f"object,split,label,image,mask\nnut,train,normal,{normal.format(1)},\n"
        f"nut,test,normal,{normal.format(0)},\nnut,test,anomaly,{anomaly},{mask}\n"
    )
    for place, kind in (
        ("", "burnt,chip"),
        ("nut", "burnt,chip"),
        ("split_csv/1cls.csv", "anomaly"),
    ):
        catalogue = read(tmp_path / place)
        found = [(photo.label, photo.side) for photo in catalogue.photos]
        assert found == [(kind, "test"), ("normal", "test"), ("normal", "train")]
        assert len(marked(catalogue)) == 1
    source = DataSource(path=tmp_path, good="Normal", include="*.JPG")
    assert set(field(read_catalogue(source), "label").values()) == {"normal", "burnt,chip"}
    by_folders = read_catalogue(source.model_copy(update={"layout": "folders"}))
    assert set(field(by_folders, "label").values()) == {"Normal", "Anomaly"}


def test_real_iad(tmp_path):
    good = [f"OK/S0001/usb_0001_OK_C{view}_2023.jpg" for view in (1, 2)]
    bad = [f"NG/HS/S0001/usb_0001_NG_HS_C{view}_2023.jpg" for view in (1, 2)]
    product = tmp_path / "realiad_256/usb"
    photos(product, *good, *bad)
    masks(product, bad[0].replace("jpg", "png"))
    (tmp_path / "realiad_jsons").mkdir()
    lists = {"train": good, "test": bad}
    (tmp_path / "realiad_jsons/usb.json").write_text(
        json.dumps({side: [{"image_path": name} for name in lists[side]] for side in lists})
    )
    assert [(x.label, x.part, x.view, x.side) for x in read(product).photos] == [
        ("HS", "NG/HS/S0001", "C1", "test"),
        ("OK", "NG/HS/S0001", "C2", "test"),
        ("OK", "OK/S0001", "C1", "train"),
        ("OK", "OK/S0001", "C2", "train"),
    ]


@pytest.mark.parametrize(
    ("photo", "mask", "groups"),
    [
        ("kos0{0}/Part{1}.jpg", "kos0{0}/Part{1}_label.bmp", 3),
        ("train/10{0}{1} (copy).png", "train/10{0}{1}_GT (copy).png", 1),
        ("images/{0}{1}.png", "masks/{0}{1}.png", 1),
    ],
)
def test_where_folders_are_no_labels_an_empty_mask_means_good(photo, mask, groups, tmp_path):
    for piece, shot in np.ndindex(3, 2):
        photos(tmp_path, photo.format(piece, shot))
        masks(tmp_path, mask.format(piece, shot), value=shot)
    catalogue = read(tmp_path)
    assert list(field(catalogue, "label").values()) == ["good", "defective"] * 3
    assert len(set(field(catalogue, "group").values())) == groups


@pytest.mark.parametrize("kind", ["Lunker", "crack"])
def test_an_empty_mask_does_not_make_a_photo_in_a_defects_folder_good(kind, tmp_path):
    for number in range(12):
        photos(tmp_path, f"A/{number}.jpg", f"{kind}/{number}.jpg")
        masks(tmp_path, f"A/{number}.png", value=0)
        masks(tmp_path, f"{kind}/{number}.png", value=number)
    with pytest.raises(QcsvmError, match="--good"):
        read(tmp_path)
    assert Counter(field(read(tmp_path, good="A"), "label").values()) == {"A": 12, kind: 12}


def test_only_init_takes_a_plain_folder_as_good_and_only_without_signs_of_defects(tmp_path):
    photos(tmp_path / "monday", "0.png", "1.png")
    assert set(field(read(tmp_path / "monday"), "label").values()) == {"good"}
    with pytest.raises(QcsvmError, match="no folder gives a label"):
        catalogue_to_evaluate(DataSource(path=tmp_path / "monday"))
    photos(tmp_path / "monday", "2_NG.png")
    with pytest.raises(QcsvmError, match=r"2_NG.png(.|\n)*--layout good_only"):
        read(tmp_path / "monday")
    assert len(read(tmp_path / "monday", layout="good_only")) == 3


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "paint"])
def test_any_value_above_zero_is_a_defect(mode, tmp_path):
    if mode == "paint":
        image = Image.fromarray(np.uint8(np.dstack([SPOT * 0] * 3 + [SPOT * 200])))
    else:
        image = Image.fromarray(SPOT if mode == "1" else np.uint8(SPOT)).convert(mode)
    assert np.array_equal(MaskFiles((save(tmp_path / "m.png", image),)).read(SIZE), SPOT)


def test_a_speck_survives_a_smaller_photo(tmp_path):
    speck = np.zeros((160, 240), np.uint8)
    speck[31, 52] = 1
    found = MaskFiles((save(tmp_path / "m.png", speck),)).read(SIZE)
    assert np.argwhere(found).tolist() == [[3, 5]]


@given(st.integers(0, 23), st.integers(0, 15), st.integers(1, 24), st.integers(1, 16))
def test_a_box_covers_exactly_its_pixels(left, top, width, height):
    expected = np.zeros((16, 24), bool)
    expected[top : top + height, left : left + width] = True
    outline = box(left / 24, top / 16, width / 24, height / 16)
    assert np.array_equal(Outlines((outline,)).read(SIZE), expected)


def test_a_manifest_without_a_mask_column_uses_the_masks_beside_its_photos(tmp_path):
    mask = np.zeros((16, 24), np.uint8)
    mask[4:8, 6:12] = 255
    for number in range(4):
        save(tmp_path / f"{number}.jpg", spot(number, number > 0))
    save(tmp_path / "1.png", mask), save(tmp_path / "2_mask.png", mask)
    save(tmp_path / "3.png", spot(3, True))
    rows = ["0.jpg,good", "1.jpg,bad", "2.jpg,bad", "3.jpg,bad"]

    def masks(header, ending):
        (tmp_path / "list.csv").write_text(header + "".join(f"\n{row}{ending}" for row in rows))
        photos = read_catalogue(DataSource(path=tmp_path / "list.csv")).photos
        return [photo.mask and Path(photo.mask.paths[0]).name for photo in photos]

    assert masks("path,label", "") == [None, "1.png", "2_mask.png", None]
    assert masks("path,label,mask", ",") == [None] * 4

import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support.common import command, refusal, rows_of, save, spot, summary_of, train, write_spots
from support.image_files import png

import qcsvm
from qcsvm.data.images import Decoding, PhotoError, resized

PIXELS = spot(123, False)
GRAY = Image.fromarray(PIXELS)
DEEP = PIXELS.astype(np.uint16) * 257


def turned(orientation, transposition):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return GRAY.transpose(transposition), {"exif": exif}


def shuffled_palette():
    image = Image.fromarray(255 - PIXELS).convert("P")
    image.putpalette(np.arange(256)[::-1].repeat(3).tolist())
    return image


FORMS = {
    "a.bmp": (GRAY, {}),
    "a.pgm": (GRAY, {}),
    "lzw.tif": (GRAY, {"compression": "tiff_lzw"}),
    "a.webp": (GRAY, {"lossless": True}),
    "palette.png": (shuffled_palette(), {}),
    "rgb.PNG": (GRAY.convert("RGB"), {}),
    "rgba.png": (GRAY.convert("RGBA"), {}),
    "la.png": (GRAY.convert("LA"), {}),
    "deep.png": (DEEP, {}),
    "deep.pgm": (DEEP, {}),
    "little.tif": (DEEP, {"compression": "tiff_lzw"}),
    "big.tif": (Image.frombytes("I;16B", GRAY.size, DEEP.astype(">u2").tobytes()), {}),
    "float.tif": (PIXELS.astype(np.float32) / 255, {}),
    "turned.png": turned(6, Image.Transpose.ROTATE_90),
    "turned.tif": turned(8, Image.Transpose.ROTATE_270),
    "mirrored.png": turned(2, Image.Transpose.FLIP_LEFT_RIGHT),
}


@pytest.mark.parametrize("size", [None, [15, 11]])
@pytest.mark.slow
def test_one_picture_has_one_score_in_every_form(size, spots, tmp_path):
    model = train(tmp_path, {"path": spots, "size": size}) / "model.qcsvm"
    paths = [save(tmp_path / name, image, **options) for name, (image, options) in FORMS.items()]
    inspector = qcsvm.load(model)
    expected = inspector.inspect(PIXELS)
    assert expected.verdict == "good"
    for source in (*paths, DEEP, PIXELS / 255, np.dstack([PIXELS] * 3), np.dstack([DEEP] * 4)):
        assert inspector.inspect(source) == expected, source
    assert {row["score"] for row in rows_of(command("predict", model, *paths))} == {
        f"{expected.score:.12g}"
    }


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_is_read(mode, tmp_path):
    found = Decoding().read(save(tmp_path / "a.jpg", GRAY.convert(mode), quality=100)).pixels
    assert np.abs(found[..., 0].astype(int) - PIXELS).max() <= 2


def test_twelve_bits_keep_their_depth_on_a_fixed_scale(tmp_path):
    samples = np.array([[0, 1, 2, 1000]], np.uint16)
    path = save(tmp_path / "a.png", samples)
    assert Decoding().read(path).pixels.ravel() == pytest.approx(samples[0] / 257)
    assert Decoding(white_level=4095).read(path).pixels.ravel() == pytest.approx(
        samples[0] / 4095 * 255
    )


def test_lost_depth_is_reported(spot_model, tmp_path):
    lines = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in DEEP)
    (tmp_path / "a.png").write_bytes(png(24, 16, 16, 2, lines))
    assert "16-bit colour" in command("predict", spot_model, tmp_path / "a.png").stderr


def write_unreadable(folder):
    whole = save(folder / "cut.jpg", GRAY, quality=100).read_bytes()
    (folder / "cut.jpg").write_bytes(whole[:-60])
    save(folder / "pages.tif", GRAY, save_all=True, append_images=[GRAY])
    (folder / "empty.png").write_bytes(b"")
    (folder / "huge.png").write_bytes(png(60_000, 60_000, 8, 0, b""))
    save(folder / "nan.tif", np.full(PIXELS.shape, np.nan, np.float32))
    return ["cut.jpg", "empty.png", "huge.png", "nan.tif", "pages.tif"]


def test_predict_gives_an_unreadable_file_a_row_and_goes_on(spot_model, tmp_path):
    write_unreadable(tmp_path)
    save(tmp_path / "odd.png", PIXELS[:10])
    save(tmp_path / "whole.png", PIXELS)
    (tmp_path / "none").mkdir()
    rows = rows_of(
        command("predict", spot_model, tmp_path, "absent.png", tmp_path / "none", status=1)
    )
    assert [row["verdict"] for row in rows] == ["error"] * 6 + ["good"] + ["error"] * 2
    assert "limit" in rows[2]["reason"] and "pages" in rows[5]["reason"]
    assert "24×10" in rows[4]["reason"] and "24×16" in rows[4]["reason"]


def test_run_lists_all_unreadable_files_and_skips_them_only_on_request(tmp_path):
    names = write_unreadable(write_spots(tmp_path / "parts") / "good")
    message = refusal(tmp_path, "parts")
    assert all(name in message for name in names) and not (tmp_path / "run").exists()
    run = train(tmp_path, {"path": "parts", "skip_unreadable": True})
    assert len(summary_of(run)["data"]["skipped"]) == len(names)


def test_an_odd_size_is_named_unless_data_size_is_set(tmp_path):
    save(write_spots(tmp_path / "parts") / "bad/0.png", spot(5, True, (24, 14)))
    message = refusal(tmp_path, "parts")
    assert "0.png is 24×14" in message and "24×16" in message
    assert summary_of(train(tmp_path, {"path": "parts", "size": [24, 16]}))["data"]["count"] == 24


@pytest.mark.parametrize(
    "frame", [None, np.zeros(5), np.zeros((16, 24, 2)), PIXELS.astype(int), [[1], [1, 2]]]
)
def test_a_wrong_frame_is_an_error_verdict(frame, spot_model):
    inspection = qcsvm.load(spot_model).inspect(frame)
    assert (inspection.verdict, inspection.score) == ("error", None) and inspection.reason


def with_thumbnail(path, pixels, comes_first=False, **marks):
    pages = [(pixels, {}), (PIXELS[::4, ::4], marks)]
    with tifffile.TiffWriter(path) as file:
        for page, options in pages[::-1] if comes_first else pages:
            file.write(page, metadata=None, **options)


def nested_in_thumbnail(path):
    with tifffile.TiffWriter(path) as file:
        file.write(PIXELS[::4, ::4], subfiletype=1, subifds=1, metadata=None)
        file.write(PIXELS, metadata=None)


TIFFS = {
    "white is zero": lambda path: tifffile.imwrite(path, 65535 - DEEP, photometric="miniswhite"),
    "imagej": lambda path: tifffile.imwrite(path, DEEP, imagej=True),
    "planar": lambda path: tifffile.imwrite(
        path, np.stack([DEEP] * 3), photometric="rgb", planarconfig="separate"
    ),
    "uint32": lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint32) * 0x01010101),
    "16 bits in 32": lambda path: tifffile.imwrite(path, DEEP.astype(np.uint32), byteorder=">"),
    "float64 in tiles": lambda path: tifffile.imwrite(path, PIXELS / 255, tile=(16, 16)),
    "turned": lambda path: tifffile.imwrite(path, np.rot90(DEEP), extratags=[(274, "H", 1, 6)]),
    "thumbnail": lambda path: with_thumbnail(path, DEEP, subfiletype=1),
    "thumbnail first": lambda path: with_thumbnail(path, PIXELS, True, subfiletype=1),
    "unmarked thumbnail": lambda path: with_thumbnail(path, PIXELS),
    "nested": nested_in_thumbnail,
}


@pytest.mark.parametrize("form", TIFFS)
def test_a_tiff_gives_its_picture(form, tmp_path):
    TIFFS[form](tmp_path / "a.tif")
    assert np.array_equal(Decoding().read(tmp_path / "a.tif").pixels[..., 0], PIXELS)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
def test_signed_big_endian_samples(compression, tmp_path):
    samples = PIXELS.astype(np.int16) * 16
    tifffile.imwrite(tmp_path / "a.tif", samples, byteorder=">", compression=compression)
    assert np.array_equal(
        Decoding(white_level=4080).read(tmp_path / "a.tif").pixels[..., 0], PIXELS
    )


def test_a_deep_tiff_that_is_cut_short_is_unreadable(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP, rowsperstrip=2)
    with pytest.raises(PhotoError, match="truncated"):
        Decoding().read((tmp_path / "a.tif").read_bytes()[:-100])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("tag", ["StripOffsets", "StripByteCounts"])
@pytest.mark.parametrize("spoil", [lambda own: own[:-2], lambda own: (*own[:3], 0, *own[4:])])
def test_a_tiff_with_a_missing_strip_is_unreadable(compression, tag, spoil, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, rowsperstrip=2, compression=compression)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        entry = tiff.pages[0].tags[tag]
        entry.overwrite(spoil(entry.value))
    with pytest.raises(PhotoError, match="truncated"):
        Decoding().read(tmp_path / "a.tif")


def test_a_png_that_lacks_rows_is_unreadable():
    lines = b"".join(b"\0" + row.tobytes() for row in PIXELS)
    whole = png(24, 16, 8, 0, lines)
    assert np.array_equal(Decoding().read(whole).pixels[..., 0], PIXELS)
    for content in png(24, 16, 8, 0, lines[:-50]), whole[:-40]:
        with pytest.raises(PhotoError):
            Decoding().read(content)


STACKS = {
    "imagej.tif": lambda path: tifffile.imwrite(path, np.stack([PIXELS] * 5), imagej=True),
    "imagej-in-one-page.tif": lambda path: tifffile.imwrite(
        path, np.stack([DEEP] * 5), imagej=True, truncate=True
    ),
    "one-page.tif": lambda path: tifffile.imwrite(path, np.stack([PIXELS] * 5), truncate=True),
    "two-sizes.tif": lambda path: save(
        path, GRAY, save_all=True, append_images=[GRAY.crop((0, 0, 20, 5))]
    ),
    "stereo.jpg": lambda path: save(path, GRAY, format="MPO", save_all=True, append_images=[GRAY]),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_file_of_several_photos_is_unreadable(name, tmp_path):
    STACKS[name](tmp_path / name)
    with pytest.raises(PhotoError, match="several pages or frames"):
        Decoding().read(tmp_path / name)


def test_a_cameras_preview_is_no_second_photo(tmp_path):
    options = {"format": "MPO", "save_all": True, "append_images": [GRAY.reduce(2)]}
    found = Decoding().read(save(tmp_path / "a.jpg", GRAY, **options)).pixels
    assert np.array_equal(found, Decoding().read(save(tmp_path / "b.jpg", GRAY)).pixels)


def test_deep_colour_keeps_its_depth_with_a_white_level(tmp_path):
    samples = np.dstack([PIXELS, PIXELS[::-1], PIXELS[:, ::-1]]).astype(np.uint16) * 16 + 1
    tifffile.imwrite(tmp_path / "a.tif", samples)
    lines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    for source in (tmp_path / "a.tif", png(24, 16, 16, 2, lines)):
        photo = Decoding(colour=True, white_level=4095).read(source)
        assert photo.pixels == pytest.approx(samples / 4095 * 255) and not photo.note


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_as_pillow_turns_them(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "a.jpg", np.dstack([PIXELS, PIXELS[::-1], PIXELS]), exif=exif)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image)
    assert np.array_equal(Decoding(colour=True).read(path).pixels, expected)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("name", ["a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"not what EXIF is", b"II*\0\xff\xff\xff\x7f", b"MM\0*"])
def test_damaged_exif_leaves_a_photo_readable(name, exif, tmp_path):
    path = save(tmp_path / name, GRAY, exif=b"Exif\0\0" + exif, lossless=True)
    assert np.array_equal(Decoding().read(path).pixels[..., 0], PIXELS)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_a_gap_is_unreadable_but_padding_is_not(options, tmp_path):
    whole = save(tmp_path / "a.jpg", spot(1, True, (160, 120)), quality=95, **options).read_bytes()
    with pytest.raises(PhotoError, match="damaged"):
        Decoding().read(whole[: len(whole) // 2] + whole[len(whole) // 2 + 512 :])
    for padded in (whole + bytes(100), whole[:-2] + bytes(100) + whole[-2:]):
        assert np.array_equal(Decoding().read(padded).pixels, Decoding().read(whole).pixels)


@pytest.mark.parametrize("largest", [100, 1023, 4095])
def test_a_pgm_is_scaled_by_its_own_white(largest):
    samples = np.random.default_rng(0).integers(0, largest + 1, (5, 7))
    content = b"P5 7 5 %d\n" % largest + samples.astype("u1" if largest < 256 else ">u2").tobytes()
    found = Decoding().read(content).pixels[..., 0]
    assert found == pytest.approx(samples / largest * 255, abs=0.5 if largest < 256 else 0.01)
    with pytest.raises(PhotoError, match="not enough"):
        Decoding().read(content[:-1])


def test_a_large_deep_photo_is_never_whole_in_floats(monkeypatch):
    monkeypatch.setattr("qcsvm.data.images.STRIP_PIXELS", 10_000)
    samples = np.random.default_rng(0).integers(0, 65536, (900, 700), np.uint16)
    expected = resized((samples[..., None] * 255.0 / 65535).astype(np.float32), (30, 20))
    tracemalloc.start()
    found = Decoding(size=(30, 20), resize=True).from_array(samples).pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found, expected) and peak < samples.nbytes

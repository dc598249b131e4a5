"""Videos in `predict`, and the files that commands leave out."""

import shutil
import subprocess

import numpy as np
import pytest
from support.common import command, rows_of, save, spot

from qcsvm.core.opencv import cv2
from qcsvm.data.videos import frames_of


def write_video(path, frames, codec="FFV1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 5, (24, 16))
    for frame in frames:
        writer.write(np.broadcast_to(np.atleast_3d(frame), (16, 24, 3))[..., ::-1].copy())
    writer.release()
    return path


FRAMES = [spot((50, number), number == 3) for number in range(6)]


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_frame_gets_the_score_of_the_same_photo(spot_model, tmp_path, jobs):
    video = write_video(tmp_path / "new/clip.avi", FRAMES)
    for number, frame in enumerate(FRAMES):
        save(tmp_path / f"new/still-{number}.png", frame)
    rows = rows_of(command("predict", spot_model, tmp_path / "new", "--jobs", jobs))
    assert [row["path"] for row in rows[:6]] == [f"{video}:{number}" for number in range(6)]
    assert [row["verdict"] == "defective" for row in rows] == [x == 3 for x in range(6)] * 2
    scores = [float(row["score"]) for row in rows]
    assert scores[:6] == pytest.approx(scores[6:])


def test_frames_are_rgb_and_a_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    write_video(tmp_path / "at12:30.avi", [np.full((16, 24, 3), (200, 100, 0), np.uint8)])
    monkeypatch.chdir(tmp_path)
    (frame,) = frames_of("at12:30.avi")
    assert frame[0, 0].tolist() == [200, 100, 0]


@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_video_that_is_cut_short_ends_in_an_error(spot_model, tmp_path, kept):
    content = (video := write_video(tmp_path / "clip.avi", FRAMES * 10)).read_bytes()
    video.write_bytes(content[: int(kept * len(content))])
    *frames, last = rows_of(command("predict", spot_model, video, status=1))
    assert (last["path"], last["verdict"]) == (str(video), "error") and "damaged" in last["reason"]
    assert bool(frames) == bool(kept)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg is not installed")
@pytest.mark.parametrize(
    ("edit", "name", "count"),
    [
        ("-ss 0.6 -i whole.mp4 -c copy", "cut.mp4", 3),
        ("-i whole.mp4 -vf select=n-2 -vsync vfr", "dropped.avi", 5),
    ],
)
def test_a_video_that_shows_fewer_frames_than_it_states_is_not_damaged(tmp_path, edit, name, count):
    write_video(tmp_path / "whole.mp4", FRAMES, "mp4v")
    subprocess.run(["ffmpeg", "-v", "error", *edit.split(), name], cwd=tmp_path, check=True)
    assert len(list(frames_of(str(tmp_path / name)))) == count


def test_predict_names_the_files_that_it_leaves_out(spot_model, tmp_path):
    save(tmp_path / "a.png", FRAMES[0])
    (tmp_path / "b.xyz").touch()
    said = command("predict", spot_model, tmp_path).stderr
    assert "Left out 1 file (not a photo or a video): b.xyz." in said


def test_commands_that_read_no_videos_say_so(spot_model, spots, tmp_path):
    photos = shutil.copytree(spots, tmp_path / "photos")
    write_video(photos / "good/clip.avi", FRAMES)
    for words in (
        ["evaluate", spot_model, photos],
        ["watch", spot_model, photos, "--once", "--settle", 0, "--log", tmp_path / "log"],
    ):
        said = command(*words).output
        assert "a video, which only `qcsvm predict` reads" in said, words[0]

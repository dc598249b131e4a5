"""The adapter that takes frames from cameras itself, for `watch --camera` and for `capture`.

`device.py` says what a camera must do, and `genicam.py` and `video.py` do it for two families of
cameras. `link.py` keeps one camera connected, and `intake.py` makes parts of the frames.
"""

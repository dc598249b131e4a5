"""Telling from its bytes whether a photo's writer is done."""

_PNG, _PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
_JPEG, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def has_trailer(content: bytes) -> bool:
    """Only PNG and JPEG files say that they have ended."""
    if content.startswith(_PNG):
        return _PNG_END in content[-1024:]
    return content.startswith(_JPEG) and content.rstrip(b"\0\xff\r\n").endswith(_JPEG_END)


def looks_finished(content: bytes) -> bool:
    """Catches what decodes though it is unfinished: a missing trailer, or room not yet filled."""
    if content.startswith(_PNG):
        return has_trailer(content)
    if content.startswith(_JPEG):
        return has_trailer(content) or not content.endswith(b"\0")
    return any(content[-max(64, len(content) // 50) :])

"""Reading the manual."""

from support.common import ROOT


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")

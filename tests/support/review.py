"""Reading the review page."""

import json
import re


def cards_of(page):
    found = re.findall(r'class="card">(.*?)</script>', page.read_text(encoding="utf-8"))
    return [json.loads(each) for each in found]

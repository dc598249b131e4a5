"""Files as labelling tools export them."""

import json

YOLO_BOX = "0.375 0.375 0.25 0.25"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, encoding="utf-8")


def labels(catalogue):
    return [photo.label for photo in catalogue.photos]


def coco(*annotations):
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 24, "height": 16} for n in range(3)],
        "categories": [{"id": 7, "name": "dent"}],
        "annotations": [{"category_id": 7, "image_id": n, **x} for n, x in enumerate(annotations)],
    }

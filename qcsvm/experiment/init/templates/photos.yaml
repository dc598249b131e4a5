# {{ found }}
name: {{ name | yaml }}  # the product; shown wherever a verdict is

data:
  path: {{ path | yaml }}
{% if source.layout and source.layout != "folders" %}
  layout: {{ source.layout }}
{% endif %}
  good: {{ good | yaml }}  # every other label is a defect
{% if source.include %}
  include: {{ source.include | yaml }}
{% endif %}
{% if split.is_kept is not none %}
  published_split: {{ split.is_kept | yaml }}  # whether the data's own test photos are the holdout
{% endif %}
{% if not tokens and pixels.by_view | length == 1 %}
  size: {{ pixels.first | list | yaml }}  # width, height; a defect should still span a few pixels
{% endif %}
{% include "decoding.yaml" %}
{% if any_length %}
  any_length: true  # strips may be longer or shorter than these
{% endif %}
{% if naming.view_pattern %}
  view_pattern: {{ naming.view_pattern | yaml }}  # the brackets find the view in a path
{% endif %}
{% if naming.part_pattern %}
  part_pattern: {{ naming.part_pattern | yaml }}  # the brackets find the part in a path
{% endif %}
  group_near_copies: true  # copies of one shot stay in one fold
{% if naming.group_repeat_shots %}
  group_repeat_shots: true  # shots of one part stay together, and count once
{% endif %}
  # corrections: corrections.csv  # what `qcsvm review` saves
  # pixels_per_mm: 12.5  # gives the sizes of defects in millimetres
{% if is_located %}

locate: {}  # find the part, and cut it out upright; `qcsvm regions` draws regions on it
{% else %}

# locate is left off: the whole photo is inspected as it lies, so a part that moves may not pass.
{% endif %}
{% if views %}

views:{{ "" if tokens else "  # width, height; a defect should still span a few pixels" }}
{% for view, keys in views.items() %}
  {{ view | yaml }}: {{ "{%s}" % keys }}
{% endfor %}
{% endif %}

features:  # each list is a pipeline; all are compared on the same folds
{% if tokens %}
  # A pretrained network describes each patch of a photo, so small defects are found and shown.
  - [tokens: {{ "{%s}" % tokens.keys }}]  # a larger size finds smaller defects, and is slower
{% endif %}
{% if has_pixels %}
  # Pixels suit parts that a fixture holds.
{% set resize = "resize: {width: %d, height: %d}, " % pixels.small if tokens or pixels.is_larger else "" %}
  - [{{ resize }}norm_scale, fisher]
  - [{{ resize }}{{ "" if is_located else "align, " }}lighting, norm_scale, fisher]
{% endif %}
{% if pixels.suits_patches and not tokens %}
  # Patches find small defects and changes of texture, wherever they are.
  - [patches, standardize]
{% if pixels.half %}
  - [{{ "resize: {width: %d, height: %d}" % pixels.half }}, patches: {size: 12}, standardize]
{% endif %}
{% endif %}

learners:  # give a list in place of a value to try each value in it
{% if tokens %}
  - local_svm: {}  # rejects what is unlike the good parts, and learns from each defect that you add
{% endif %}
{% if has_pixels %}
  - svm:
      loss: squared_hinge
      C: [1, 10, 100, 1000]
      sigma: auto  # five values around the median distance
{% if validation.is_lopsided %}
      class_weight: balanced  # one class is rare
{% endif %}
{% if is_large %}
      nystrom: 1000  # an approximate kernel, for so many photos
{% endif %}
{% endif %}

{% include "validation.yaml" %}

decision:
  max_false_reject_rate: 0.02  # the share of good parts that may be called defective
  max_review_rate: 0.04  # a further share that may go to review; raise it to stop more defects
  # max_escape_rate: 0.01  # the share of defects that may pass; proving 1% takes 299 of them

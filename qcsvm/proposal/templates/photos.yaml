# {{ found }}.
data:
  path: {{ path | yaml }}
  good: {{ good | list | yaml }}  # every other label is a defect
{% if layout and layout != 'folders' %}
  layout: {{ layout }}
{% endif %}
{% if include %}
  include: {{ include | yaml }}
{% endif %}
  size: {{ size | yaml }}  # width, height; a defect should still span a few pixels
{% if is_colour %}
  colour: true
{% endif %}
  group_near_copies: true  # copies of one shot stay in one fold

features:  # each list is a pipeline; all are compared on the same folds
  # Pixels suit parts that a fixture holds.
{% set resize = "resize: {width: %d, height: %d}, " % small if small else "" %}
  - [{{ resize }}norm_scale, fisher]
  - [{{ resize }}align, lighting, norm_scale, fisher]
{% if suits_patches %}
  # Patches find small defects and changes of texture, wherever they are.
  - [patches, standardize]
{% if half %}
  - [resize: {width: {{ half[0] }}, height: {{ half[1] }}}, patches: {size: 12}, standardize]
{% endif %}
{% endif %}
  # A pretrained network is often the most accurate, and the slowest.{{ "" if is_installed else " It needs the embedding extra." }}
  {{ "" if embeds else "# " }}- [embedding, standardize]

learners:  # a list in place of a value is an axis of the grid
  - svm:
      loss: squared_hinge
      C: [1, 10, 100, 1000]
      sigma: auto  # five values around the median distance
{% if is_lopsided %}
      class_weight: balanced  # one class is rare
{% endif %}
{% if is_large %}
      nystrom: 1000  # an approximate kernel, for so many photos
{% endif %}

{% include "validation.yaml" %}

# decision:
#   max_escape_rate: 0.01  # sets the threshold; to show 1% takes 299 defective parts

# {{ found }}
name: {{ name | yaml }}

data:
  path: {{ path | yaml }}
  task: classification  # each label is a class of its own, and none of them is good
{% if source.layout %}
  layout: {{ source.layout }}
{% endif %}
{% if source.include %}
  include: {{ source.include | yaml }}
{% endif %}
{% if not token_size %}
  size: {{ pixels.first | list | yaml }}  # width, height
{% endif %}
{% include "decoding.yaml" %}
{% if naming.part_pattern %}
  part_pattern: {{ naming.part_pattern | yaml }}  # the brackets find the part in a path
{% endif %}
{% if naming.group_repeat_shots %}
  group_repeat_shots: true  # shots of one part stay together, and count once
{% endif %}

features:  # each list is a pipeline; all are compared on the same folds
{% if token_size %}
  # A pretrained network describes each patch, and the descriptions are pooled over the photo.
  - [tokens: {size: {{ token_size }}}, pool, standardize]
{% else %}
  - [norm_scale]
{% if pixels.suits_patches %}
  - [patches, standardize]  # describes textures, wherever in the photo they are
{% endif %}
{% endif %}

learners:  # give a list in place of a value to try each value in it
  - svm:
      loss: squared_hinge
      C: [1, 10, 100]
      sigma: auto  # five values around the median distance
{% if validation.is_lopsided %}
      class_weight: balanced  # some classes are rare
{% endif %}
{% if is_large %}
      nystrom: 1000  # an approximate kernel, for so many photos
{% endif %}

{% include "validation.yaml" %}

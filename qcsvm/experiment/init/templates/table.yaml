# {{ found }}
name: {{ name | yaml }}  # the product; shown wherever a verdict is

data:
  path: {{ path | yaml }}
  task: {{ task }}
{% if label %}
  label: {{ label | yaml }}  # the column to predict
{% endif %}
{% if ignore %}
  ignore: {{ ignore | yaml }}  # these hold text, or only number the rows
{% endif %}
{% if good %}
  good: {{ good | yaml }}  # every other label is a defect
{% endif %}

features:
  - standardize

learners:  # give a list in place of a value to try each value in it
  - lasso: {lambda: auto}
  - ridge: {lambda: auto}
{% if not is_large %}
  - knn: {k: [1, 3, 5, 9, 15], weighted: true}
{% if task == "regression" %}
  - kernel_lasso: {sigma: auto, lambda: auto}
{% else %}
  - svm: {C: [0.1, 1, 10, 100], sigma: auto{{ ", class_weight: balanced" if validation.is_lopsided }}}
{% endif %}
{% endif %}

{% include "validation.yaml" %}

validation:
  folds: {{ validation.folds }}
  holdout: {{ validation.holdout }}  # the share set aside to test the saved model, once
{% if validation.holdout %}
  split_file: {{ split_file | yaml }}  # keeps each part on its side as more are added
{% endif %}
{% if validation.is_lopsided %}
  metric: balanced_error  # or passing every part would look good
{% endif %}

validation:
  folds: {{ folds }}
  holdout: {{ holdout }}  # the share set aside to test the saved model, once
{% if is_lopsided %}
  metric: balanced_error  # or passing every part would look good
{% endif %}

validation:
  folds: {{ validation.folds }}
  holdout: {{ validation.holdout }}  # the share set aside to test the saved model, once
  split_file: {{ split_file | yaml }}  # keeps each part on its side as more are added
  widen_grid: true  # tries further values where the best lies on the edge of the grid
{% if validation.metric %}
  metric: {{ validation.metric }}  # by plain error, always choosing the largest class could look good
{% endif %}

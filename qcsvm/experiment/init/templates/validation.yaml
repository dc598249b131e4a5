validation:
  folds: {{ validation.folds }}
  # repeats: 5  # cross-validates five times with new folds, so that luck matters less
  # nested: true  # also tests on folds that were not used to choose the setting
  holdout: {{ validation.holdout }}  # the share set aside to test the saved model, once
  split_file: {{ split_file | yaml }}  # records the holdout, so that it stays as data is added
  widen_grid: true  # tries further values where the best lies on the edge of the grid
{% if validation.metric %}
  metric: {{ validation.metric }}  # by plain error, always choosing the largest class could look good
{% endif %}

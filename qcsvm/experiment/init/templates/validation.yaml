validation:
  folds: {{ validation.folds }}
  # repeats: 5  # deals the folds five times, so that the choice depends less on luck
  # nested: true  # also estimates the error of the whole choice, on folds that had no say in it
  holdout: {{ validation.holdout }}  # the share set aside to test the saved model, once
  split_file: {{ split_file | yaml }}  # keeps each part on its side as more are added
  widen_grid: true  # tries further values where the best lies on the edge of the grid
{% if validation.metric %}
  metric: {{ validation.metric }}  # by plain error, always choosing the largest class could look good
{% endif %}

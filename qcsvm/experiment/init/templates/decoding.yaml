{% if survey.decoding.colour %}
  colour: true
{% endif %}
{% if survey.decoding.black_level %}
  black_level: {{ "%.10g" % survey.decoding.black_level }}
{% endif %}
{% if survey.decoding.white_level is not none %}
  white_level: {{ "%.10g" % survey.decoding.white_level }}  # the value that the camera gives for white
{% endif %}
{% if survey.decoding.use_alpha %}
  use_alpha: true  # transparent pixels count as black
{% endif %}

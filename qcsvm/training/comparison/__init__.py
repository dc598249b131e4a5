"""`compare`: two models on parts that neither was trained on."""

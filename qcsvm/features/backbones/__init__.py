"""Pretrained networks: their files, their stored weights, and running them on a picture."""

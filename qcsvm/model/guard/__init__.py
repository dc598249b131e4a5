"""Telling whether a photo is fit to be judged at all."""

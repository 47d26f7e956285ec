"""Fitting a model to labelled structures."""

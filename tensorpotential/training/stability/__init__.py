"""Keeps a model physical far from its data, for `fit.stability_weight`.

probes.py makes small structures that the data lack, such as strongly compressed crystals, each with
bounds that any real material obeys. penalty.py adds a gradient where the model breaks a bound.
"""

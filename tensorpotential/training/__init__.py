"""Fits a model to labelled structures.

commands.py, api.py   the two ways in: `gracemaker`, and the function `fit`
fit.py                one whole fit, step by step
preparation.py        first step: from input/ to the sets/ and the initial/ model
session.py            second step: choose a trainer, and work out where the fit stands
optimizers/           the loops over epochs
objective.py          what they minimise, with the gradient from one of the trainers/
loss.py, metrics.py   the formulas of the loss and of the reported errors
output/               all that is written into seed/N
"""

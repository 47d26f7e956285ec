"""All that a fit writes into its folder seed/N.

- folder.py has the names of the files, and protects the results of earlier and running fits.
- log_file.py and metrics_file.py write log.txt and the *_metrics.yaml files.
- recorder.py measures the errors and writes the checkpoints, after each epoch.
- results.py saves the data sets before the fit, and the exports and the report after it.
- histograms.py plots the labels. The parts of report.html are in tensorpotential.validation.
"""

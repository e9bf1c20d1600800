"""The one fitter, in `head.py`, and a file for each stage that it fits."""

"""From a bare graph and labelled data to a calibrated file. `export` and `wrap` both end here."""

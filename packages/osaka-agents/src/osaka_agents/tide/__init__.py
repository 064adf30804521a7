"""`tide`: a Bayesian head under a run-length posterior, on features that keep learning."""

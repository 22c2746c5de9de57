"""The models that are already on this machine, and whether each fits it."""

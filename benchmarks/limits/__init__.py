"""Random requests within the limits, against what the service promises about their cost."""

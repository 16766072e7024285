"""From totals and row scores to a covariance."""

"""Inference from estimates and their covariance, free of data."""

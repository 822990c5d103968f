"""Metrics, accuracy estimate, calibration and label errors. It does not import torch."""

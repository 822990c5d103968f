"""Collecting target labels: the label file, the learner that `suggest` and `label` share, and the page."""

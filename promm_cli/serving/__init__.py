"""The HTTP server. It does not import torch."""

"""Stored models: manifest, run directories, zoo and Hub. It does not import torch."""

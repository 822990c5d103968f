"""Images, directories, label files, classes and splits. It does not import torch."""

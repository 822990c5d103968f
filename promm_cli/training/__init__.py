"""The training loop, its sampler and checkpoints, and the methods."""

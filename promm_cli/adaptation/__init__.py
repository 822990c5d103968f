"""Features in, class probabilities out, for any encoder. It reads no files and no images."""

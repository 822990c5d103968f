"""Feature extraction with a frozen encoder."""

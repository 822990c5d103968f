"""The timm backbone, the head, their serialization and device selection."""

"""Text that is safe to send to the page."""


def to_display_text(text: object) -> str:
    """A path may contain undecodable bytes, which JSON cannot carry."""
    return str(text).encode(errors="replace").decode()

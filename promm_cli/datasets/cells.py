"""Escaping CSV cells that a spreadsheet would evaluate as formulas."""

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_text_cell(text: str) -> str:
    return f"'{text}" if text.lstrip("'").startswith(FORMULA_PREFIXES) else text


def escape_path_cell(path: str) -> str:
    """Unlike an apostrophe, `./` leaves a valid path."""
    return f"./{path}" if path.startswith(FORMULA_PREFIXES) else path


def unescape_cell(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_PREFIXES) else cell

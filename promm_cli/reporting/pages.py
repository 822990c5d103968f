"""Rendering the templates that extend `page.html.jinja`."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from promm_cli.reporting.thumbnails import encode_thumbnail
from promm_cli.utils.files import write_atomically


def write_page(template_name: str, path: Path, **variables: Any) -> None:
    environment = Environment(
        loader=PackageLoader("promm_cli.reporting", ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "whole_percent": "{:.0%}".format,
        "thumbnail": lambda path, *size: encode_thumbnail(Path(path), *size),
        "file_name": lambda path: Path(path).name,
    }
    write_atomically(path, environment.get_template(template_name).render(**variables))

"""The model card."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from promm_cli.artifacts.manifest import Manifest


def render_model_card(manifest: Manifest, repo_id: str, terms: str | None, has_onnx: bool) -> str:
    environment = Environment(
        loader=PackageLoader("promm_cli.artifacts.hub", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = _escape_markup
    environment.filters["percent"] = "{:.1%}".format
    return environment.get_template("card.md.jinja").render(
        manifest=manifest, repo_id=repo_id, terms=terms, has_onnx=has_onnx
    )


def _escape_markup(text: str) -> str:
    """Character references mean the same in Markdown and in HTML, and are markup in neither."""
    return "".join(c if c.isalnum() or c in " ,.;'-" else f"&#{ord(c)};" for c in " ".join(text.split()))

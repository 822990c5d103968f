"""HTML reports, charts and result tables."""

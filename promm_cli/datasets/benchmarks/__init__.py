"""The papers' benchmarks: catalog, downloads and official splits."""

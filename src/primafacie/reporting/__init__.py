"""The HTML report, LaTeX tables and plotting helpers."""

"""Groups opinions by their subject."""

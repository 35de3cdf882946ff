"""The inference pipeline that all models share, and the metrics on its predictions."""

"""Text preprocessing on whole columns: matching, segmentation, tokenization and batching."""

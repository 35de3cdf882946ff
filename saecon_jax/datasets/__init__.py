"""Training data: public corpora, labeled tables, synthetic examples and augmentation."""

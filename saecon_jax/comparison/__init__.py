"""The Flax layers of SAECON (Li et al., 2021), which `model.Saecon` combines.

Each takes the words of a batch concatenated, with no padding between texts.
"""

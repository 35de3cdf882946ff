"""Model-independent parts of training: sampling, losses, optimizers, the loop and checkpoints."""

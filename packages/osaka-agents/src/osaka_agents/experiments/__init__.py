"""Running agents: pre-training, evaluation and stored results."""

"""The tensors that a model is stored as."""

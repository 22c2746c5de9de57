"""Dense decoders, encoders and encoder-decoders."""

"""What vLLM allocates on each rank."""

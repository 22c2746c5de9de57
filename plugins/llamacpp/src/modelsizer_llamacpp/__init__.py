"""What llama.cpp allocates on each device."""

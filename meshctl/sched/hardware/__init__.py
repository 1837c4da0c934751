"""Which cores and GPUs an instance gets."""

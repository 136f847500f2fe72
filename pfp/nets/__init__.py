"""Networks and tensor functions, which know nothing of training."""

"""How batches reach the device, and the cache of a frozen backbone's features."""

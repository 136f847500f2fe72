"""What ties a dataset to a simulator, an expert and a metric."""

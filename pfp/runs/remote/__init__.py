"""Runs and bundles that are kept elsewhere: in S3, or on the Hugging Face Hub."""

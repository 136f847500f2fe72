"""The Composer Trainer, and the algorithms, callbacks and loggers that it runs."""

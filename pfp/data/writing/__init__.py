"""Writing datasets: the zarr writer, the Recorder and conversion."""

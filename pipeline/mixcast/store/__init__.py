"""Plain zarr stores that a reader never sees half written. `publish` holds the protocol."""

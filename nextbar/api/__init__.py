"""The functions that `nextbar` exports for notebooks. They run the same steps as the commands, with no server."""

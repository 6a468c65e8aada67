"""One module for each command: checked settings in, a result out."""

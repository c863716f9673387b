"""A processing unit: it hosts clusters and runs their rounds."""

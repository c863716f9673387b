"""Running a job: what its nodes are handed, the stepping loop, and the record of its rounds."""

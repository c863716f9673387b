"""Signs that a file is misread, and the search for a better reading."""

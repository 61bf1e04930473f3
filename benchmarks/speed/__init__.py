"""`make bench`: reviewlanes beside other consumers of the same real topic."""

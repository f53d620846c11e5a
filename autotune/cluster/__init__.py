"""A Ray cluster as the place where trials run. Ray itself is imported only on connecting."""

"""One of the three servers that compute on shares."""

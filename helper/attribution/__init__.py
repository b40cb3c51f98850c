"""The stages of a query, each a function on shares."""

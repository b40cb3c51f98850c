"""The device and the site: match keys, tokens and reports."""

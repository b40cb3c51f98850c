"""What an operator does to a helper's folder: keys, certificates and the network file."""

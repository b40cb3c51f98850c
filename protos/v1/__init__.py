"""Version 1 of the gRPC services, and the stubs generated from them."""

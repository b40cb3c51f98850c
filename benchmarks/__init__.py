"""Times real helper processes through the public commands, and checks every result."""

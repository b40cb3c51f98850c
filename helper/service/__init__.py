"""The helper as a server: who may call it, what it stores, and the life of a query."""

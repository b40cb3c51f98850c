"""The contract between devices, collectors and helpers."""

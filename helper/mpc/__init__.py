"""Three-party computation on Boolean shares, safe against one malicious party."""

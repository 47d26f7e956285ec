"""Private plumbing that all packages share: files, text, limits and progress."""

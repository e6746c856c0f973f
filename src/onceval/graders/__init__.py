"""What judges an answer. One protocol, one file per kind."""

"""What is tested. One protocol, one file per kind."""

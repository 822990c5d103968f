"""The command line: it parses and prints, and imports anything heavy inside the command."""

"""What calls return: summaries, tables and files."""

"""Reads and writes the tables that users keep in files."""

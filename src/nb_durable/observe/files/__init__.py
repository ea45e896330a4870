"""Versions of files and folders, and the log of those that some code used. No hook is installed here."""

"""Runs that are kept in files: traces, bare dumps, and programs that write either."""

"""Text, tables, figures and pages, for any result."""

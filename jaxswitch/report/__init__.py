"""The text, tables, figures and HTML pages in which any result is shown."""

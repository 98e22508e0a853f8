"""Views of the records: terminal text, HTML and charts."""

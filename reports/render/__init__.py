"""From text, tables and charts to a PDF, in either language."""

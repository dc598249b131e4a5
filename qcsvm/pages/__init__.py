"""The report and the other pages, with their tables and figures."""

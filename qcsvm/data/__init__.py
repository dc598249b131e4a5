"""Reading photos and tables, with their labels, parts and copies, into a data set."""

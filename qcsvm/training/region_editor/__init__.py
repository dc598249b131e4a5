"""The page on which regions and ignored areas are drawn."""

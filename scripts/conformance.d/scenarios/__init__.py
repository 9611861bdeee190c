"""Pod scenarios, one file to an area. Importing a file registers its scenarios."""

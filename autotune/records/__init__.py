"""The frozen records that the packages pass to each other, and how figures are written."""

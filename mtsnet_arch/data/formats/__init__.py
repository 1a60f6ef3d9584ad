"""File formats. imagecodecs decodes the pixels but returns nothing else, so these modules read the headers."""

"""File formats. imagecodecs decodes the pixels; these modules say what they mean, and carry the metadata."""

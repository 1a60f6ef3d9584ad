"""Many networks on many sets: their scores, and the tables and figures of a report."""

"""Image files, pairing, degradations, crops and LMDB."""

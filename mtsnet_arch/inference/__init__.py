"""Using a trained network: tiling, files, scores and export."""

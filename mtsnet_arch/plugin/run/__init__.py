"""What a run has around the loop: its folder, ranks, samples, stages and signals."""

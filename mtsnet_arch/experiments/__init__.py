"""The first paper's small experiments. The scripts named paper_*.py run and draw them."""

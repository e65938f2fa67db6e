"""What a model gets right and wrong on labelled images, as figures and as a page."""

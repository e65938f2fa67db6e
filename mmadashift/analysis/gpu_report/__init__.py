"""`make gpu-report`: all that needs a card to be believed, in one Markdown file."""

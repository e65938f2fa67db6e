"""From what the user typed to a finished config. `preparation.prepare` lists the steps."""

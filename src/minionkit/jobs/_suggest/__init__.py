"""Works out what a refused spec was meant to be, to offer it as a suggestion."""

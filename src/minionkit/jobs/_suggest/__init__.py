"""Works out what a refused spec was meant to be. Only bad input loads this."""

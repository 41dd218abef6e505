"""What the Python interface, the command line and pytest all call."""

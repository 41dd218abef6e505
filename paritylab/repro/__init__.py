"""`--repro`: for each fault, a pytest file that fails until the port is fixed."""

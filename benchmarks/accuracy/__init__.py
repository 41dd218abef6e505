"""How often paritylab is right, on random model pairs whose faults are known."""

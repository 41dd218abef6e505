"""Judge each layer alone.

One side, "ours", runs again. After each paired layer its output is replaced with the recorded
output of the other side, "theirs", so what differs at a pair arose since the pairs before it.
Either of them may be A.
"""

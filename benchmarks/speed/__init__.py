"""Time paritylab beside the hand script and its peers. Run: python -m benchmarks.speed"""

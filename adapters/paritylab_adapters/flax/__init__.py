from paritylab.registry import Adapter

ADAPTER = Adapter("flax", __name__, modules=("flax",), requires=("flax",))

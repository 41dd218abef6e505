"""Small networks written twice, in torch and in Keras, with no names in common."""

import keras
import numpy as np
import torch
import torch.nn.functional as F
from keras import layers as L
from torch import nn


class Net(nn.Module):
    """A module made of a forward function and named parts."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def functional(shape, run, dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, run(x))


def chain(shape, *layers, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *layers])


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens():
    return np.random.default_rng(0).integers(0, 11, (2, 5))


def batch_norm():
    return L.BatchNormalization(epsilon=1e-5, momentum=0.9)


def mobile():
    def forward(m, x):
        x = m.stem(x)
        y = m.block(x)
        y = y * F.hardsigmoid(m.excite(F.relu(m.squeeze(y.mean((2, 3), keepdim=True)))))
        return m.head(m.tail(x + m.project(y)).mean((2, 3)))

    def call(x):
        x = L.Conv2D(8, 3, 2, use_bias=False)(L.ZeroPadding2D(1)(x))
        x = L.ReLU(6)(batch_norm()(x))
        y = L.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(L.Conv2D(8, 1, groups=2)(x))
        y = L.Activation("hard_silu")(batch_norm()(y))
        s = L.Conv2D(4, 1, activation="relu")(L.GlobalAveragePooling2D(keepdims=True)(y))
        y = y * L.Conv2D(16, 1, activation="hard_sigmoid")(s)
        y = L.SeparableConv2D(8, 3, padding="same")(x + L.Conv2D(8, 1)(y))
        return L.Dense(5)(L.GlobalAveragePooling2D()(y))

    net = Net(
        forward,
        stem=nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6()),
        block=nn.Sequential(
            nn.Conv2d(8, 8, 1, groups=2),
            nn.Conv2d(8, 16, 3, padding=1, groups=8),
            nn.BatchNorm2d(16),
            nn.Hardswish(),
        ),
        squeeze=nn.Conv2d(16, 4, 1),
        excite=nn.Conv2d(4, 16, 1),
        project=nn.Conv2d(16, 8, 1),
        tail=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False), nn.Conv2d(8, 8, 1)),
        head=nn.Linear(8, 5),
    )
    return net, functional((16, 16, 3), call), floats(2, 3, 16, 16)


def unet(skip_first=False):
    def forward(m, x):
        skip = F.relu(m.down(x))
        x = m.up(F.relu(m.norm(m.middle(F.max_pool2d(skip, 2)))))
        return m.out(F.relu(m.merge(torch.cat([x, skip], 1))))

    def call(x):
        skip = L.Conv2D(4, 3, padding="same", activation="relu")(x)
        x = L.Conv2D(4, 3, padding="same")(L.MaxPooling2D()(skip))
        x = L.Conv2DTranspose(4, 2, 2)(L.ReLU()(L.GroupNormalization(2, epsilon=1e-5)(x)))
        x = L.Concatenate()([skip, x] if skip_first else [x, skip])
        return L.Conv2D(2, 1)(L.Conv2D(4, 3, padding="same", activation="relu")(x))

    net = Net(
        forward,
        down=nn.Conv2d(3, 4, 3, padding=1),
        middle=nn.Conv2d(4, 4, 3, padding=1),
        norm=nn.GroupNorm(2, 4),
        up=nn.ConvTranspose2d(4, 4, 2, 2),
        merge=nn.Conv2d(8, 4, 3, padding=1),
        out=nn.Conv2d(4, 2, 1),
    )
    return net, functional((8, 8, 3), call), floats(2, 3, 8, 8)


def unet_joined_in_another_order():
    return unet(skip_first=True)


def vgg():
    """At the flatten, channels equal width, so shapes cannot tell the layouts apart."""
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()),
        *(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5)),
    )
    port = chain(
        (8, 8, 3),
        *(L.Conv2D(4, 3, padding="same", activation="relu"), L.MaxPooling2D(), L.Flatten()),
        *(L.Dropout(0.5), L.Dense(64, "relu"), L.Dense(5)),
    )
    return net, port, floats(2, 3, 8, 8)


def conv1d():
    net = nn.Sequential(
        *(nn.Conv1d(3, 6, 3, dilation=2), nn.PReLU(6), nn.Conv1d(6, 4, 3, 2), nn.Flatten()),
        *(nn.BatchNorm1d(20), nn.Linear(20, 2)),
    )
    port = chain(
        (16, 3),
        *(L.Conv1D(6, 3, dilation_rate=2), L.PReLU(shared_axes=[1]), L.Conv1D(4, 3, 2)),
        *(L.Flatten(), batch_norm(), L.Dense(2)),
    )
    return net, port, floats(2, 3, 16)


def decoder():
    net = nn.Sequential(
        *(nn.Linear(5, 24), nn.ReLU(), nn.Unflatten(1, (4, 2, 3)), nn.BatchNorm2d(4)),
        *(nn.Upsample(scale_factor=2), nn.Conv2d(4, 3, 3)),
    )
    port = chain(
        (5,),
        L.Dense(24, "relu"),
        L.Reshape((2, 3, 4)),
        batch_norm(),
        L.UpSampling2D(),
        L.Conv2D(3, 3),
    )
    return net, port, floats(2, 5)


def tagger():
    net = Net(
        lambda m, x: m.tags(m.lstm(m.words(x))[0]),
        words=nn.Embedding(11, 4),
        lstm=nn.LSTM(4, 4, 2, batch_first=True, bidirectional=True),
        tags=nn.Linear(8, 3),
    )
    both_ways = (L.Bidirectional(L.LSTM(4, return_sequences=True)) for _ in range(2))
    return net, chain((5,), L.Embedding(11, 4), *both_ways, L.Dense(3), dtype="int32"), tokens()


def gru():
    net = Net(
        lambda m, x: m.head(m.gru(m.words(x))[0][:, -1]),
        words=nn.Embedding(11, 4),
        gru=nn.GRU(4, 6, batch_first=True),
        head=nn.Linear(6, 3),
    )
    return net, chain((5,), L.Embedding(11, 4), L.GRU(6), L.Dense(3), dtype="int32"), tokens()


class Tokens(keras.Layer):
    def build(self, shape):
        self.first = self.add_weight(shape=(1, 1, shape[-1]))
        self.places = self.add_weight(shape=(9, shape[-1]))

    def call(self, x):
        first = keras.ops.tile(self.first, (keras.ops.shape(x)[0], 1, 1))
        return keras.ops.concatenate([first, x], 1) + self.places[:5]


class Scale(keras.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return x * self.factor


def transformer():
    def forward(m, x):
        x = m.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(len(x), -1, -1), x], 1) + m.positions[:, :5]
        y = m.norm1(x)
        x = x + m.gamma1 * m.attention(y, y, y, need_weights=False)[0]
        return m.norm3(x + m.gamma2 * m.mlp(m.norm2(x)))

    def call(x):
        x = Tokens()(L.Reshape((4, 8))(L.Conv2D(8, 4, 4)(x)))
        y = L.LayerNormalization(epsilon=1e-5)(x)
        x = x + Scale()(L.MultiHeadAttention(2, 4)(y, y))
        y = L.Dense(8)(L.Dense(16, "gelu")(L.LayerNormalization(epsilon=1e-5)(x)))
        return L.LayerNormalization(epsilon=1e-5)(x + Scale()(y))

    shapes = {"token": (1, 1, 8), "positions": (1, 9, 8), "gamma1": (8,), "gamma2": (8,)}
    net = Net(
        forward,
        patches=nn.Conv2d(3, 8, 4, 4),
        attention=nn.MultiheadAttention(8, 2, batch_first=True),
        mlp=nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)),
        **{f"norm{n}": nn.LayerNorm(8) for n in (1, 2, 3)},
        **{name: nn.Parameter(torch.ones(shape)) for name, shape in shapes.items()},
    )
    return net, functional((8, 8, 3), call), floats(2, 3, 8, 8)


def subclassed():
    """The flatten is a raw op, which no hook sees."""

    class Port(keras.Model):
        def __init__(self):
            super().__init__()
            self.features, self.classes = L.Conv2D(4, 3), L.Dense(5)

        def call(self, x):
            return self.classes(keras.ops.reshape(keras.ops.relu(self.features(x)), (-1, 64)))

    port = Port()
    port(floats(1, 6, 6, 3))
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5))
    return net, port, floats(2, 3, 6, 6)


class Linear(keras.Layer):
    def __init__(self, by_rows):
        super().__init__()
        self.by_rows = by_rows

    def build(self, shape):
        self.w, self.b = self.add_weight(shape=(6, 6)), self.add_weight(shape=(6,))

    def call(self, x):
        return keras.ops.matmul(x, keras.ops.transpose(self.w) if self.by_rows else self.w) + self.b


def hand_written():
    """Square kernels, which only the values can orient."""
    net = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
    return net, chain((6,), Linear(False), L.Activation("tanh"), Linear(True)), floats(8, 6)


def gated():
    """The two branches have one shape, and run in another order."""

    def call(x):
        return L.Dense(6)(L.Multiply()([L.Dense(6)(x), L.Dense(6, "silu")(x)]))

    parts = {name: nn.Linear(6, 6) for name in "abc"}
    return (
        Net(lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)), **parts),
        functional((6,), call),
        floats(3, 6),
    )


def unnamed_attention():
    def forward(m, x):
        value, key, query = m.a(x), m.b(x), m.c(x)
        return m.d(F.scaled_dot_product_attention(query, key, value))

    net = Net(forward, **{name: nn.Linear(6, 6) for name in "abcd"})
    return net, functional((6, 6), lambda x: L.MultiHeadAttention(1, 6)(x, x)), floats(2, 6, 6)


def pointwise_as_dense():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1))
    return net, chain((6, 6, 3), L.Conv2D(4, 3), L.Dense(4)), floats(2, 3, 6, 6)


PAIRS = [
    *(mobile, unet, unet_joined_in_another_order, vgg, conv1d, decoder),
    *(tagger, gru, transformer, subclassed, hand_written, gated, pointwise_as_dense),
]


def randomised(model, seed):
    """With every weight distinct, as after training."""
    rng = np.random.default_rng(seed)

    def draw(name, shape):
        values = rng.uniform(0.5, 1.5, shape) if "var" in name else rng.normal(0, 0.4, shape)
        return values.astype(np.float32)

    if isinstance(model, keras.Layer):
        model.set_weights([draw(v.name, v.shape) for v in model.weights])
        return model
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(draw(name, tensor.shape)))
    return model.eval()


def weights_of(model):
    if isinstance(model, keras.Layer):
        return [w.tobytes() for w in model.get_weights()]
    return [t.float().numpy().tobytes() for t in model.state_dict().values()]


def channels_last(x):
    return np.moveaxis(x, 1, -1) if x.ndim > 2 else x


def output(model, x):
    if isinstance(model, keras.Layer):
        return keras.ops.convert_to_numpy(model(x))
    return model(torch.from_numpy(x)).detach().numpy()

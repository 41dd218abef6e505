"""A first draft of ResNet-18 in Keras. It has the right shapes, and three classic mistakes."""

import keras
from keras import layers


def conv(x, filters, size, stride):
    return layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x)


def norm(x):
    return layers.BatchNormalization()(x)


def block(x, filters, stride):
    y = layers.ReLU()(norm(conv(x, filters, 3, stride)))
    y = norm(conv(y, filters, 3, 1))
    shortcut = x if stride == 1 else norm(conv(x, filters, 1, stride))
    return layers.ReLU()(y + shortcut)


def model():
    image = keras.Input((None, None, 3))
    x = layers.ReLU()(norm(conv(image, 64, 7, 2)))
    x = layers.MaxPooling2D(3, 2, padding="same")(x)
    for filters, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        x = block(block(x, filters, stride), filters, 1)
    return keras.Model(image, layers.Dense(1000)(layers.GlobalAveragePooling2D()(x)))

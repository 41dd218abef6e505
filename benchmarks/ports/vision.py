"""Small versions of torchvision's and timm's models, and copying weights between them in order."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import timm
import torch
from torchvision import models

from benchmarks.ports.references import calibrate, noise, reveal

IMAGES = noise(2, 3, 64, 64)
_CLASSES = {"num_classes": 10}
_SWIN = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], **_CLASSES}
_WIDTHS = (16, 32, 48, 64)


def _convnext() -> torch.nn.Module:
    stages = zip(_WIDTHS, (*_WIDTHS[1:], None))
    return models.ConvNeXt([models.convnext.CNBlockConfig(*s, 1) for s in stages], **_CLASSES)


def _lraspp() -> torch.nn.Module:
    backbone = models.mobilenet_v3_small(width_mult=0.5, dilated=True)
    return models.segmentation.lraspp._lraspp_mobilenetv3(backbone, 5)


def _deeplab() -> torch.nn.Module:
    backbone = models.mobilenet_v3_small(width_mult=0.5, dilated=True)
    return models.segmentation.deeplabv3._deeplabv3_mobilenetv3(backbone, 5, aux=False)


def _faster_rcnn() -> torch.nn.Module:
    detection = models.detection
    backbone = models.mobilenet_v2(width_mult=0.25).features[:7]
    backbone.out_channels = backbone[-1].out_channels
    return detection.FasterRCNN(
        backbone,
        min_size=64,
        max_size=64,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        rpn_post_nms_top_n_test=12,
        box_head=detection.faster_rcnn.TwoMLPHead(backbone.out_channels * 49, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
    )


TORCHVISION: dict[str, Callable[[], torch.nn.Module]] = {
    "convnext": _convnext,
    "deeplabv3": _deeplab,
    "densenet": partial(models.DenseNet, 32, (2, 2, 2, 2), **_CLASSES),
    "efficientnet": partial(models.efficientnet_b0, **_CLASSES),
    "faster_rcnn": _faster_rcnn,
    "lraspp": _lraspp,
    "mobilenet_v2": partial(models.mobilenet_v2, width_mult=0.5, **_CLASSES),
    "mobilenet_v3": partial(models.mobilenet_v3_small, **_CLASSES),
    "regnet": partial(models.regnet_y_400mf, **_CLASSES),
    "resnet": partial(models.ResNet, models.resnet.BasicBlock, [1] * 4, **_CLASSES),
    "resnext": partial(models.ResNet, models.resnet.Bottleneck, [1] * 4, 10, groups=4, width_per_group=4),
    "shufflenet": partial(models.shufflenet_v2_x0_5, **_CLASSES),
    "swin": partial(models.SwinTransformer, [4, 4], window_size=[4, 4], **_SWIN),
    "vgg": lambda: models.vgg.make_layers(models.vgg.cfgs["D"]),
    "vit": partial(models.VisionTransformer, 64, 16, 2, 4, 64, 256, **_CLASSES),
}  # fmt: skip
_TIMM: dict[str, tuple[str, dict[str, Any]]] = {
    "convnext": ("convnext_tiny", {"depths": (1,) * 4, "dims": _WIDTHS}),
    "densenet": ("densenet121", {"block_config": (2,) * 4}),
    "efficientnet": ("efficientnet_b0", {}),
    "efficientnet_v2": ("tf_efficientnetv2_b0", {}),
    "mobilenet_v2": ("mobilenetv2_050", {}),
    "mobilenet_v3": ("mobilenetv3_small_100", {}),
    "resnet": ("resnet18", {"layers": (1,) * 4}),
    "resnext": ("resnext50_32x4d", {"layers": (1,) * 4, "cardinality": 4}),
    "swin": ("swin_tiny_patch4_window7_224", {**_SWIN, "img_size": 64, "window_size": 4}),
    "vit": ("vit_tiny_patch16_224", {"img_size": 64, "embed_dim": 64, "depth": 2, "num_heads": 4}),
}


def timm_model(architecture: str, **changed: Any) -> torch.nn.Module:
    name, settings = _TIMM[architecture]
    return timm.create_model(name, **(_CLASSES | settings | changed)).eval()


def seeded(make: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    torch.manual_seed(0)
    return calibrate(reveal(make()), IMAGES)


def in_order(weights: Iterable[tuple[Hashable, Any]]) -> dict[Hashable, deque[Any]]:
    """A queue of weights for each kind. Two ports make the weights of one kind in one order."""
    queues: dict[Hashable, deque[Any]] = defaultdict(deque)
    for kind, weight in weights:
        queues[kind].append(weight)
    return queues

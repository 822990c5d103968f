"""Folding BatchNorm into convolutions for inference. Only in timm's ResNets, where each `bnN` follows `convN`."""

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold_batch_norm(net: nn.Module) -> None:
    for block in [module for module in net.modules() if type(module) in (ResNet, BasicBlock, Bottleneck)]:
        for suffix in "123":
            conv, norm = getattr(block, f"conv{suffix}", None), getattr(block, f"bn{suffix}", None)
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                assert norm.running_mean is not None and norm.running_var is not None
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                )
                setattr(block, f"bn{suffix}", nn.Identity())

"""Small models of the usual kinds. Each function gives a module and its input."""

import torch
from torch import nn


def _convolution(before, after, size=3, stride=1, groups=1):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(after)
    with torch.no_grad():  # As after training: a fresh norm does nothing in eval mode.
        for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            statistic.uniform_(0.5, 1.5)
    return nn.Sequential(convolution, norm)


class _Residual(nn.Module):
    def __init__(self, *layers, shortcut=None):
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x):
        y = self.layers(x)
        y += self.shortcut(x)
        return y


def _classifier(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, 10)


def resnet():
    def block(before, after, stride):
        layers = _convolution(before, after, 3, stride), nn.ReLU(True), _convolution(after, after)
        shortcut = _convolution(before, after, 1, stride) if stride > 1 else None
        return _Residual(*layers, shortcut=shortcut), nn.ReLU(True)

    stem = _convolution(3, 8, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*stem, *block(8, 8, 1), *block(8, 16, 2), *_classifier(16))
    return model, torch.randn(2, 3, 29, 35)


def mobilenet():
    widen, narrow = _convolution(8, 24, 1), _convolution(24, 8, 1)
    block = _Residual(widen, nn.ReLU6(), _convolution(24, 24, groups=24), nn.Hardswish(), narrow)
    model = nn.Sequential(_convolution(3, 8, 3, 2), nn.ChannelShuffle(2), block, *_classifier(8))
    return model, torch.randn(2, 3, 17, 18)


def unet():
    down = nn.AvgPool2d(2), nn.Conv2d(8, 12, 3, padding=1, padding_mode="reflect")
    up = nn.Upsample(scale_factor=2, mode="bilinear"), nn.ConvTranspose2d(12, 8, 3, padding=1)
    inner = _Residual(*down, nn.GroupNorm(3, 12), nn.SiLU(), *up)
    norm = nn.InstanceNorm2d(8, affine=True, track_running_stats=True)
    model = nn.Sequential(nn.Conv2d(3, 8, 1), inner, norm, nn.PReLU(8), nn.PixelShuffle(2))
    return model, torch.randn(2, 3, 12, 10)


def transformer_encoder():
    layer = nn.TransformerEncoderLayer(32, 4, 48, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 50))
    return model, torch.randint(50, (3, 19))


class _Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerDecoderLayer(32, 2, 40, norm_first=True)
        self.norm = nn.RMSNorm(32)

    def forward(self, x):
        future = torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).triu(1)
        return self.norm(self.layer(x, x[3:].flip(0), tgt_mask=future)).log_softmax(-1)


def transformer_decoder():
    return _Decoder(), torch.randn(13, 2, 32)


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LSTMCell(12, 20), nn.GRUCell(20, 9)

    def forward(self, steps):
        state = output = None
        for x in steps:
            state = self.first(x, state)
            output = self.second(state[0], output)
        return output


def recurrent():
    return _Recurrent(), torch.randn(3, 5, 12)


MODELS = (resnet, mobilenet, unet, transformer_encoder, transformer_decoder, recurrent)
